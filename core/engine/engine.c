#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/engine/work.h"
#include "core/linalg/gaussian.h"

static void add_adapters(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const adapter_maker wide = *CPU_SELECT(adapter_new, cpu_best());
    size_t room = ADAPTER_MOST_SHADOWS / (model->info.adapted + 1);
    engine->capacity = room < engine->capacity ? room : engine->capacity;
    engine->shadows = shadows_new(model, engine->pool);
    engine->adapters[0] = adapter_new_single(model, 1, engine->shadows, engine->pool);
    engine->adapters[1] = wide(model, engine->capacity, engine->shadows, engine->pool);
    engine->learns = true;
}

filterd_engine *filterd_engine_new(const filterd_model *model)
{
    const filterd_model_info *info = &model->info;
    arena *pool = arena_new();
    filterd_engine *engine = arena_alloc(pool, 1, sizeof *engine);
    *engine = (filterd_engine){
        .block = {.model = model,
                  .load = variables_load_column,
                  .own_y = arena_alloc(pool, FILTER_BLOCK * info->channels, sizeof(double))},
        .model = filterd_model_retain(model),
        .pool = pool,
        .capacity = FILTER_BLOCK,
        .variables = arena_alloc(pool, model->slots, sizeof(double)),
        .no_values = arena_alloc(pool, info->fields, sizeof(double)),
        .w2_work = arena_alloc(pool, GAUSSIAN_W2_WORK(info->states), sizeof(double)),
    };
    for (size_t i = 0; i < info->fields; i++)
        engine->no_values[i] = NAN;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        const filter *each = model->filters[kind];
        if (!each)
            continue;
        engine->work[kind] = each->methods->work_new(each, model);
        engine->defers |= each->methods->flush != NULL;
        if (each->capacity && each->capacity < engine->capacity)
            engine->capacity = each->capacity;
    }
    if (model->ranges)
        engine->screened_values = arena_alloc(pool, FILTER_BLOCK * info->fields, sizeof(double));
    if (model->follows_states)
        engine->earlier_means = arena_alloc(pool, FILTER_BLOCK * info->states, sizeof(double));
    if (model->reads_innovations)
        engine->block.z = arena_alloc(pool, FILTER_BLOCK * info->channels, sizeof(double));
    if (info->adapted && !model->particles) /* their scores are too noisy to difference */
        add_adapters(engine);

    block_weigh(engine);

    size_t results = FILTERD_MAX_BATCH + 2;
    engine->results = arena_alloc(pool, results, sizeof *engine->results);
    /* Megabytes for a large model, whose pages a caller with results of its own never touches. */
    double *values = calloc(results * info->layout.size, sizeof *values);
    if (!values)
        abort(); /* as memory.h does */
    for (size_t i = 0; i < results; i++)
        engine->results[i].values = values + i * info->layout.size;
    return engine;
}

void filterd_engine_free(filterd_engine *engine)
{
    if (!engine)
        return;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (engine->work[kind])
            engine_methods(engine, kind)->work_free(engine->work[kind]);
    if (engine->shadows)
        shadows_free(engine->shadows);
    filterd_model_release(engine->model);
    free(engine->results->values);
    arena_free(engine->pool);
}

void engine_hold_params(filterd_engine *engine, bool hold)
{
    engine->learns = engine->shadows && !hold;
}

void engine_set_tap(filterd_engine *engine, engine_tap *tap, void *context)
{
    engine->tap = tap;
    engine->tap_context = context;
}

void filterd_engine_set_pace(filterd_engine *engine, filterd_pace *pace, void *context)
{
    engine->block.pace = pace;
    engine->block.pace_context = context;
    engine->block.puts_off = false;
    engine->put_off = 0;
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
                            values + learned->mean, values + learned->cov, engine->w2_work);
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
    if (engine->backlog_count) {
        count = 1;
        if (ticks->t >= ticks->stream->head.newest)
            late_catch_up(engine, ticks->stream);
    }
    admit_block(engine, ticks, count, results);
    size_t seated = engine->block.count;
    if (seated)
        block_run(engine);
    else if (ticks->t >= ticks->stream->head.newest)
        block_run_alone(engine, ticks, results);
    else
        late_insert(engine, ticks, results);
    return seated ? seated : 1;
}

/* The same once a tick has been put off: its stream's later ticks must not overtake it. */
static size_t run_others(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                         filterd_estimate *results)
{
    size_t others = 0;
    while (others < count && others < FILTER_BLOCK &&
           ticks[others].stream->block != engine->put_off)
        others++;
    if (others)
        return run_some(engine, ticks, others, results);
    results->status = FILTERD_PUT_OFF;
    return 1;
}

static void mark_put_off(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                         const filterd_estimate *results)
{
    for (size_t i = 0; i < count; i++) {
        if (results[i].status != FILTERD_PUT_OFF)
            continue;
        /* No count of blocks is this high, nor is any earlier mark the same. */
        engine->put_off = engine->put_off ? engine->put_off : ~engine->blocks;
        ticks[i].stream->block = engine->put_off;
    }
}

/* For ticks that ran together, and so are of different streams. */
static void run_refused_empty(filterd_engine *engine, filterd_tick *ticks, size_t count,
                              filterd_estimate *results)
{
    for (size_t i = 0; i < count; i++) {
        if (results[i].status == FILTERD_ACCEPTED || results[i].status == FILTERD_REFUSED_MEMORY)
            continue;
        ticks[i].values = engine->no_values;
        run_some(engine, &ticks[i], 1, &results[i]);
    }
}

/* `recorded` is NULL, or the same ticks if they were accepted once. */
static void run_batch(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                      filterd_estimate *results, filterd_tick *recorded)
{
    assert(count <= FILTERD_MAX_BATCH);
    engine->batch = ticks;
    engine->batch_results = results;
    for (size_t i = 1; i < count && i < ADMIT_AHEAD; i++)
        stream_prefetch(ticks[i].stream);
    for (size_t ran = 0, finished = 0; ran < count;) {
        size_t some = engine->put_off ? run_others(engine, ticks + ran, count - ran, results + ran)
                                      : run_some(engine, ticks + ran, count - ran, results + ran);
        if (engine->block.puts_off)
            mark_put_off(engine, ticks + ran, some, results + ran);
        if (recorded)
            run_refused_empty(engine, recorded + ran, some, results + ran);
        ran += some;
        while (ran == count && engine->backlog_count)
            late_catch_up(engine, engine->backlogs->stream);
        /* A filter that defers gains from large batches; without one, finish while the data is
         * near. */
        if (ran == count || !(engine->defers || engine->backlog_count)) {
            commit_flush(engine);
            finish(engine, ticks + finished, ran - finished, results + finished);
            finished = ran;
        }
    }
}

void filterd_engine_run_into(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                             filterd_estimate *results)
{
    run_batch(engine, ticks, count, results, NULL);
}

const filterd_estimate *filterd_engine_rerun(filterd_engine *engine, filterd_tick *ticks,
                                             size_t count)
{
    run_batch(engine, ticks, count, engine->results, ticks);
    return engine->results;
}

const filterd_estimate *filterd_engine_run(filterd_engine *engine, const filterd_tick *ticks,
                                           size_t count)
{
    filterd_engine_run_into(engine, ticks, count, engine->results);
    return engine->results;
}
