#include <assert.h>

#include "core/base/memory.h"
#include "core/engine/work.h"
#include "core/linalg/gaussian.h"

/* A stage's formulas leave their values in one row each, and use the rows after it meanwhile. */
static size_t stack_rows(const filterd_model *model)
{
    size_t most = 0;
    for (const model_stage *stage = model->stages; stage < model->stages + STAGES; stage++)
        for (size_t i = 0; i < stage->formula_count; i++) {
            size_t rows = i + program_depth(stage->formulas[i].program);
            most = rows > most ? rows : most;
        }
    return most;
}

static void add_reference(filterd_engine *engine, const lanes_kernel *kernel)
{
    const filterd_model *model = engine->model;
    const reference_system *sys = &model->system;
    arena *pool = engine->pool;
    engine->lanes = lanes_new(sys, kernel);
    engine->lanes->wants_spread = model->info.spec->gate.line != 0;
    engine->capacity = engine->lanes->capacity;
    engine->lanes->from = engine->data;
    engine->lanes->from_at = model->stream.law;
    engine->dt = engine->lanes->dt;
    engine->law = belief_new(sys->n, pool);
    engine->column_stride = memory_round_up(engine->capacity, 2);
    engine->columns = arena_alloc(pool, model->mean_slot * engine->column_stride, sizeof(double));
    engine->stack = arena_alloc(pool, stack_rows(model) * engine->column_stride, sizeof(double));
    engine->scratch = arena_alloc(pool, sys->size + 3 * system_step_size(sys->n), sizeof(double));
    engine->nowhere = arena_alloc(pool, model->stream.size, sizeof(double));
    engine->widened = arena_alloc(pool, sys->n, sizeof(double));
}

filterd_engine *engine_new_with(const filterd_model *model, const lanes_kernel *kernel)
{
    const filterd_model_info *info = &model->info;
    arena *pool = arena_new();
    filterd_engine *engine = arena_alloc(pool, 1, sizeof *engine);
    *engine = (filterd_engine){
        .model = filterd_model_retain(model),
        .pool = pool,
        .capacity = LANES_BLOCK,
        .dt = arena_alloc(pool, LANES_BLOCK, sizeof(double)),
        .own_y = arena_alloc(pool, LANES_BLOCK * info->channels, sizeof(double)),
        .strikes = arena_alloc(pool, LANES_BLOCK * info->channels, sizeof(double)),
        .variables = arena_alloc(pool, model->slots, sizeof(double)),
    };
    if (info->has_reference)
        add_reference(engine, kernel);
    if (info->spec->prior.kind == FILTERD_PRIOR_STATIONARY && !model->constant_prior)
        engine->stationary = prior_work_new(&model->system);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (model->learned[kind]) {
            engine->learned[kind] =
                model->learned[kind]->methods->work_new(model->learned[kind], info);
            engine->has_learned = true;
        }

    engine->results = arena_alloc(pool, FILTERD_MAX_BATCH + 1, sizeof *engine->results);
    double *values = arena_alloc(pool, (FILTERD_MAX_BATCH + 1) * info->layout.size, sizeof *values);
    for (size_t i = 0; i <= FILTERD_MAX_BATCH; i++)
        engine->results[i].values = values + i * info->layout.size;
    return engine;
}

filterd_engine *filterd_engine_new(const filterd_model *model)
{
    return engine_new_with(model, lanes_kernel_for(&model->system, cpu_best()));
}

void filterd_engine_free(filterd_engine *engine)
{
    if (!engine)
        return;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (engine->learned[kind])
            engine->model->learned[kind]->methods->work_free(engine->learned[kind]);
    lanes_free(engine->lanes);
    prior_work_free(engine->stationary);
    filterd_bytes_free(&engine->undo);
    filterd_bytes_free(&engine->before_late);
    filterd_model_release(engine->model);
    arena_free(engine->pool);
}

void engine_set_tap(filterd_engine *engine, engine_tap *tap, void *context)
{
    engine->tap = tap;
    engine->tap_context = context;
}

/* Once the estimates are complete but for w2, the streams keep their latest. */
static void finish(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                   const filterd_estimate *results)
{
    const filterd_layout *layout = &engine->model->info.layout;
    const filterd_engine_layout *exact = &layout->engine[FILTERD_REFERENCE];
    const filterd_engine_layout *learned = &layout->engine[FILTERD_FILTERFORMER];
    const size_t last = engine->model->stream.last, size = layout->size, w2 = learned->w2;
    for (const filterd_estimate *out = results; out < results + count; out++, ticks++) {
        filterd_stream *stream = ticks->stream;
        double *values = out->values;
        if (out->status != FILTERD_ACCEPTED)
            continue;
        if (w2)
            values[w2] =
                gaussian_w2(exact->states, values + exact->mean, values + exact->cov,
                            values + learned->mean, values + learned->cov, engine->scratch);
        if (out->seq != stream->head.seq)
            continue;
        stream->last = (stream_last){.t = out->t,
                                     .alarms = out->alarms,
                                     .alarms_changed = out->alarms_changed,
                                     .flags = out->flags,
                                     .engines = out->engines,
                                     .exists = true};
        memcpy(stream->data + last, values, size * sizeof *values);
    }
}

/* Returns how many of the ticks it ran. */
static size_t run_some(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                       filterd_estimate *results)
{
    admit_block(engine, ticks, count, results);
    size_t seated = engine->seated;
    if (seated)
        block_run(engine);
    else if (ticks->t >= ticks->stream->head.newest)
        block_run_alone(engine, ticks, results);
    else
        late_insert(engine, ticks, results);
    return seated ? seated : 1;
}

void filterd_engine_run_into(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                             filterd_estimate *results)
{
    assert(count <= FILTERD_MAX_BATCH);
    engine->batch = ticks;
    for (size_t i = 1; i < count && i < ADMIT_AHEAD; i++)
        stream_prefetch(ticks[i].stream);
    for (size_t ran = 0, finished = 0; ran < count;) {
        ran += run_some(engine, ticks + ran, count - ran, results + ran);
        /* Learned engines gain from large batches; without them, finish while the data is near. */
        if (ran == count || !engine->has_learned) {
            commit_flush(engine);
            finish(engine, ticks + finished, ran - finished, results + finished);
            finished = ran;
        }
    }
}

const filterd_estimate *filterd_engine_run(filterd_engine *engine, const filterd_tick *ticks,
                                           size_t count)
{
    filterd_engine_run_into(engine, ticks, count, engine->results);
    return engine->results;
}
