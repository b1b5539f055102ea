/* The laws that a tick would meet, some time ahead. */

#include "core/engine/work.h"

/* Each filter's forecast has a place of its own. */
static filter_forecast space_for(filterd_engine *engine, filterd_engine_kind kind)
{
    const filterd_model_info *info = &engine->model->info;
    size_t n = info->layout.engine[kind].states, m = info->channels;
    if (!engine->forecasts[kind])
        engine->forecasts[kind] = arena_alloc(engine->pool, n + n * n + m + m * m, sizeof(double));
    double *mean = engine->forecasts[kind];
    return (filter_forecast){mean, mean + n, mean + n + n * n, mean + n + n * n + m};
}

bool filterd_engine_forecast(filterd_engine *engine, const filterd_stream *stream, int64_t ahead,
                             filterd_forecast out[FILTERD_ENGINES], filterd_error *error)
{
    filterd_tick tick = {(filterd_stream *)stream, 0, engine->no_values};
    if (stream->head.phase != PHASE_RUNNING)
        return filterd_fail(error, 0, "the stream has no estimate to forecast from");
    if (ahead < 0 || __builtin_add_overflow(stream->head.newest, ahead, &tick.t))
        return filterd_fail(error, 0,
                            "a horizon must not be negative, or reach past the year 2262");

    const char *cause = "the model has no engine that forecasts: the Filterformer only filters";
    bool any = false;
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        out[kind] = (filterd_forecast){0};
        if (!engine->work[kind] || !engine_methods(engine, kind)->forecast)
            continue;
        filter_forecast space = space_for(engine, kind);
        cause = admit_preview(engine, &tick, &engine->results[FILTERD_MAX_BATCH]);
        if (!cause)
            cause =
                engine_methods(engine, kind)->forecast(engine->work[kind], &engine->block, space);
        if (!cause)
            out[kind] = (filterd_forecast){space.mean, space.cov, space.y_mean, space.y_cov};
        any |= !cause;
    }
    engine->ticks = engine->given = NULL;
    return any || filterd_fail(error, 0, "%s", cause);
}
