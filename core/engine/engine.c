#include <assert.h>

#include "core/engine/work.h"
#include "core/linalg/gaussian.h"

/* Ticks ahead whose streams are fetched: about the work that a cache miss lasts. */
enum {
    PREFETCH_DISTANCE = 12
};

static formula_bound *bind_all(filterd_engine *engine, const formula *formulas, size_t count)
{
    formula_bound *first = engine->bound + engine->bound_count;
    for (size_t i = 0; i < count; i++)
        engine->bound[engine->bound_count++] = formula_bind(&formulas[i], engine->variables);
    return first;
}

static void bind_formulas(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    size_t count = info->channels + info->features + info->outputs + info->alarms;
    for (size_t kind = 0; kind < STAGES; kind++)
        count += model->stages[kind].formula_count;
    engine->variables = arena_alloc(engine->pool, model->slots, sizeof(double));
    engine->stage_values = arena_alloc(engine->pool, count, sizeof(double));
    engine->bound = arena_alloc(engine->pool, count, sizeof *engine->bound);

    engine->channels = bind_all(engine, model->channels, info->channels);
    engine->outputs = bind_all(engine, model->outputs, info->outputs);
    engine->alarms = bind_all(engine, model->alarms, info->alarms);
    for (size_t kind = 0; kind < STAGES; kind++)
        engine->stages[kind] =
            bind_all(engine, model->stages[kind].formulas, model->stages[kind].formula_count);
    engine->scales = engine->bound + engine->bound_count;
    for (size_t i = 0; i < info->features; i++)
        bind_all(engine, &model->features[i].scale, 1);
}

filterd_engine *engine_new_with(const filterd_model *model, const lanes_kernel *kernel)
{
    const filterd_model_info *info = &model->info;
    const reference_system *sys = &model->system;
    arena *pool = arena_new();
    filterd_engine *engine = arena_alloc(pool, 1, sizeof *engine);
    *engine = (filterd_engine){.model = filterd_model_retain(model), .pool = pool, .width = 1};
    bind_formulas(engine);

    if (info->has_reference) {
        engine->lanes = lanes_new(sys, kernel);
        engine->lanes->wants_spread = info->spec->gate.line != 0;
        engine->width = kernel->width;
        engine->scratch =
            arena_alloc(pool, sys->size + 3 * system_step_size(sys->n), sizeof(double));
        engine->widened = arena_alloc(pool, sys->n, sizeof(double));
    }
    if (info->spec->prior.kind == FILTERD_PRIOR_STATIONARY && !model->constant_prior)
        engine->stationary = prior_work_new(sys);
    for (size_t k = 0; k < engine->width; k++) {
        engine->seats[k].own_y = arena_alloc(pool, info->channels, sizeof(double));
        engine->seats[k].strikes = arena_alloc(pool, info->channels, sizeof(double));
        engine->seats[k].law = belief_new(sys->n, pool);
    }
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
    for (size_t i = 0; i < engine->bound_count; i++)
        formula_unbind(&engine->bound[i]);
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

static bool is_seated(const filterd_engine *engine, const filterd_stream *stream)
{
    for (size_t k = 0; k < engine->seated; k++)
        if (engine->seats[k].tick->stream == stream)
            return true;
    return false;
}

/* What had to wait for the learned engines. */
static void finish(filterd_engine *engine, filterd_stream *stream, const filterd_estimate *out)
{
    const filterd_layout *layout = &engine->model->info.layout;
    const filterd_engine_layout *exact = &layout->engine[FILTERD_REFERENCE];
    const filterd_engine_layout *learned = &layout->engine[FILTERD_FILTERFORMER];
    double *values = out->values;
    if (learned->w2)
        values[learned->w2] =
            gaussian_w2(exact->states, values + exact->mean, values + exact->cov,
                        values + learned->mean, values + learned->cov, engine->scratch);
    if (out->seq != stream->head.seq)
        return;
    stream->last = (stream_last){.t = out->t,
                                 .alarms = out->alarms,
                                 .alarms_changed = out->alarms_changed,
                                 .flags = out->flags,
                                 .engines = out->engines,
                                 .exists = true};
    memcpy(stream->data + engine->model->stream.last, values, layout->size * sizeof *values);
}

static void run_tick(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    assert(tick->stream->model == engine->model);
    if (is_seated(engine, tick->stream))
        group_run(engine);
    if (tick->t >= tick->stream->head.newest) {
        admit_tick(engine, tick, out, false);
    } else {
        group_run(engine);
        late_insert(engine, tick, out);
    }
    if (engine->seated == engine->width)
        group_run(engine);
}

void filterd_engine_run_into(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                             filterd_estimate *results)
{
    assert(count <= FILTERD_MAX_BATCH);
    engine->batch = ticks;
    bool steady = steady_suits(engine);
    size_t unfinished[FILTERD_MAX_BATCH], waiting = 0;
    for (size_t i = 0, fetched = 0; i < count;) {
        for (; fetched < count && fetched < i + PREFETCH_DISTANCE; fetched++)
            filterd_stream_prefetch(ticks[fetched].stream);
        if (steady && !engine->seated && count - i >= engine->width &&
            steady_run(engine, ticks + i, results + i)) {
            i += engine->width;
            continue;
        }
        run_tick(engine, ticks + i, results + i);
        unfinished[waiting++] = i++;
    }
    group_run(engine);
    commit_flush(engine);
    for (const size_t *i = unfinished; i < unfinished + waiting; i++)
        if (results[*i].status == FILTERD_ACCEPTED)
            finish(engine, ticks[*i].stream, results + *i);
}

const filterd_estimate *filterd_engine_run(filterd_engine *engine, const filterd_tick *ticks,
                                           size_t count)
{
    filterd_engine_run_into(engine, ticks, count, engine->results);
    return engine->results;
}
