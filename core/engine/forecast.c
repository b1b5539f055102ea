/* The laws that a tick would meet, some time ahead. */

#include <math.h>

#include "core/engine/work.h"

const char *forecast_preview(filterd_engine *engine, const filterd_tick *tick)
{
    const filterd_stream *stream = tick->stream;
    filterd_estimate out = {.status = FILTERD_ACCEPTED};
    admit_clear(engine, tick, &out);
    engine->seated = 1;
    engine->starts = stream->head.phase == PHASE_NEW;
    engine->law.rank = engine->starts ? 0 : stream->head.rank;
    engine->data[0] = tick->stream->data;
    engine->y[0] = engine->own_y;
    engine->dt[0] = 0;
    const char *cause = admit_channels(engine, stream, tick->values, engine->y[0]);
    if (!engine->starts && admit_gap(stream, tick->t, engine->age, engine->dt) & FILTERD_FLAG_RESET)
        cause = "that is more than 292 years after the stream's start";
    if (!cause)
        coefficients_evaluate(engine);
    if (!cause && !engine->refused)
        block_predict(engine);
    engine->ticks = NULL;
    engine->out = NULL;
    if (cause || engine->refused)
        return cause ? cause : out.cause;

    reference_lanes *lanes = engine->lanes;
    lanes->kernel->report(lanes);
    lanes_read(lanes, lanes->law, 0, system_law_size(engine->law.n), engine->law.law);
    if (lanes->faults[0] & LANES_BAD_Q)
        return "steps.Q is not symmetric and positive semi-definite there";
    return lanes->faults[0] != 0 ? "the state grows too large for a double" : NULL;
}

typedef struct {
    double *mean, *cov, *y_mean, *y_cov;
} forecast_space;

/* Each engine's forecast has a place of its own. */
static forecast_space space_for(filterd_engine *engine, filterd_engine_kind kind)
{
    const filterd_model_info *info = &engine->model->info;
    size_t n = info->layout.engine[kind].states, m = info->channels;
    if (!engine->forecasts[kind])
        engine->forecasts[kind] = arena_alloc(engine->pool, n + n * n + m + m * m, sizeof(double));
    double *mean = engine->forecasts[kind];
    return (forecast_space){mean, mean + n, mean + n + n * n, mean + n + n * n + m};
}

static const char *forecast_reference(filterd_engine *engine, const filterd_stream *stream,
                                      int64_t t, forecast_space out)
{
    const filterd_model *model = engine->model;
    const reference_system *sys = &model->system;
    size_t m = sys->channels;
    double nothing[FILTERD_MAX_FIELDS];
    for (size_t i = 0; i < model->info.fields; i++)
        nothing[i] = NAN;
    filterd_tick tick = {(filterd_stream *)stream, t, nothing};
    const char *cause = forecast_preview(engine, &tick);
    if (cause)
        return cause;

    const reference_lanes *lanes = engine->lanes;
    const belief *law = &engine->law;
    lanes_read(lanes, lanes->result, 0, lanes_innovation_at(sys), out.mean);
    belief_hide_diffuse(law, sys->states, out.mean, out.cov);

    double *value = engine->scratch;
    lanes_read(lanes, lanes->coefficients, 0, sys->size, value);
    belief_project(law, m, value + sys->H, out.y_mean, out.y_cov);
    for (size_t j = 0; j < m; j++)
        out.y_mean[j] += sys->path ? stream->data[model->path.last + j] : value[sys->h0 + j];
    for (size_t i = 0; i < m * m; i++)
        out.y_cov[i] += value[sys->R + i];
    return NULL;
}

bool filterd_engine_forecast(filterd_engine *engine, const filterd_stream *stream, int64_t ahead,
                             filterd_forecast out[FILTERD_ENGINES], filterd_error *error)
{
    const filterd_model *model = engine->model;
    int64_t t, age;
    double dt = 0;
    if (stream->head.phase != PHASE_RUNNING)
        return filterd_fail(error, 0, "the stream has no estimate to forecast from");
    if (ahead < 0 || __builtin_add_overflow(stream->head.newest, ahead, &t) ||
        admit_gap(stream, t, &age, &dt) & FILTERD_FLAG_RESET)
        return filterd_fail(error, 0,
                            "a horizon must not be negative, or reach past the year 2262");

    const char *cause = "the model has no engine that forecasts: the Filterformer only filters";
    bool any = false;
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        const learned_engine *learned = model->learned[kind];
        out[kind] = (filterd_forecast){0};
        if (kind == FILTERD_REFERENCE ? !engine->lanes : !learned || !learned->methods->forecast)
            continue;
        forecast_space space = space_for(engine, kind);
        if (learned)
            learned->methods->forecast(engine->learned[kind],
                                       stream->data + model->stream.learned[kind], dt, space.mean,
                                       space.cov, space.y_mean, space.y_cov);
        else if ((cause = forecast_reference(engine, stream, t, space)) != NULL)
            continue;
        out[kind] = (filterd_forecast){space.mean, space.cov, space.y_mean, space.y_cov};
        any = true;
    }
    return any || filterd_fail(error, 0, "%s", cause);
}
