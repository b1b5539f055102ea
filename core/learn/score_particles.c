#include "core/learn/scoreboard.h"

bool score_particles(const scoreboard *board, size_t particles, const filterd_series *series,
                     size_t count, size_t skip, engine_score *out, filterd_error *error)
{
    const filterd_model_info *info = board->info;
    if (!info->has_reference)
        return filterd_fail(error, 0, "a particle filter needs the model's equations");
    filterd_model_options options = {.params = info->params, .particles = particles};
    filterd_model *model = filterd_model_new(info->spec, &options, error);
    if (!model)
        return false;
    scoreboard own = scoreboard_new(model);
    bool done = true;
    for (size_t i = 0; done && i < count; i++)
        done = scoreboard_run(&own, model, &series[i], skip) ||
               filterd_fail(error, 0, "out of memory");
    if (done && own.refused > board->refused)
        done = filterd_fail(error, 0,
                            "no particle could explain %zu of the ticks; a particle filter needs "
                            "noise in every channel, and formulas that have a value",
                            own.refused - board->refused);
    if (done) {
        score_engine(&own, FILTERD_REFERENCE, out);
        *out = (engine_score){.labels = out->labels};
        done = out->labels.ticks ||
               filterd_fail(error, 0,
                            "particles are scored on true states: give a file with "
                            "columns named as in `state`, or none, to simulate");
    }
    scoreboard_free(&own);
    filterd_model_release(model);
    return done;
}
