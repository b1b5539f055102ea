#include "core/variational/train.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/variational/score.h"
#include "core/variational/series.h"
#include "core/variational/trial.h"

#define DEFAULT_HIDDEN 32
#define MOST_HELD_OUT 8192 /* ticks: more would slow each check, and decide no better */
#define LEAD_IN 64         /* ticks that settle the filter before the held-out ones */
#define SEARCH_STEPS 1200  /* enough to rank shapes */
#define SEARCH_RATE 1e-2
#define WORTHWHILE 0.01 /* nats a tick that a larger model must gain */
#define MISSES 2        /* sizes in a row that gain nothing end the search */

/* Cost grows as the cube of the states, so a model with more has to be asked for. */
static const size_t state_counts[] = {1, 2, 3, 4, 6, 8};

static bool check(const variational_recording *part, size_t total, const char *const *names,
                  filterd_error *error)
{
    if (total < VARIATIONAL_LEAST_TICKS)
        return filterd_fail(error, 0, "the variational engine needs at least %d ticks, and got %zu",
                            VARIATIONAL_LEAST_TICKS, total);
    size_t linked = 0;
    for (size_t t = 1; t < part->count; t++)
        linked += isfinite(part->gaps[t]) != 0;
    if (!linked)
        return filterd_fail(error, 0, "every stream has one tick, so there is no motion to learn");
    for (size_t k = 0; k < part->channels; k++) {
        size_t t = 0;
        while (t < part->count && isnan(part->values[t * part->channels + k]))
            t++;
        if (t == part->count)
            return filterd_fail(error, 0, "channel '%s' has no value in the %zu ticks to train on",
                                names[k], part->count);
    }
    return true;
}

static trial_result attempt(const trial_data *data, trial_plan plan, const char *verb)
{
    char stage[80];
    snprintf(stage, sizeof stage, "%s %zu state%s%s", verb, plan.shape.states,
             plan.shape.states == 1 ? "" : "s", plan.shape.hidden ? "" : ", linear");
    plan.stage = stage;
    return trial_run(data, &plan);
}

/* Short runs with the structured posterior, which learns fastest whichever is wanted in the end. */
static size_t pick_states(const trial_data *data, trial_plan plan)
{
    plan.shape.posterior = VARIATIONAL_STRUCTURED;
    plan.steps = plan.steps < SEARCH_STEPS ? plan.steps : SEARCH_STEPS;
    plan.rate = SEARCH_RATE;
    size_t best = 1, misses = 0;
    double best_loss = INFINITY;
    for (size_t i = 0; i < COUNT_OF(state_counts) && misses < MISSES; i++) {
        plan.shape.states = state_counts[i];
        trial_result result = attempt(data, plan, "trying");
        free(result.model);
        misses++;
        if (result.loss < best_loss - WORTHWHILE) {
            best = state_counts[i];
            best_loss = result.loss;
            misses = 0;
        }
    }
    return best;
}

static trial_result search(const trial_data *data, const variational_settings *settings)
{
    bool any_width = settings->hidden == VARIATIONAL_AUTOMATIC;
    trial_plan plan = {.shape = {.states = settings->states,
                                 .channels = data->series.channels,
                                 .hidden = any_width ? DEFAULT_HIDDEN : settings->hidden,
                                 .posterior = (variational_posterior)settings->posterior},
                       .steps = settings->steps,
                       .rate = settings->rate};
    if (settings->states == VARIATIONAL_AUTOMATIC)
        plan.shape.states = pick_states(data, plan);
    return attempt(data, plan, "training");
}

variational_model *variational_train(const variational_recording *recording,
                                     const char *const *channel_names,
                                     const variational_settings *settings, uint64_t seed,
                                     const learn_progress *progress, variational_summary *summary,
                                     filterd_error *error)
{
    size_t held = (size_t)fmin(ceil(settings->holdout * (double)recording->count), MOST_HELD_OUT);
    *summary = (variational_summary){.trained = recording->count - held, .held_out = held};
    variational_recording clean = variational_recording_despike(recording, &summary->spikes);
    variational_recording part = variational_recording_slice(&clean, 0, summary->trained);
    if (!check(&part, recording->count, channel_names, error)) {
        variational_recording_free(&clean);
        return NULL;
    }

    trial_data data = {.window = settings->window, .seed = seed, .progress = progress};
    data.lead_in = part.count < LEAD_IN ? part.count : LEAD_IN;
    data.held_out =
        variational_recording_slice(&clean, part.count - data.lead_in, data.lead_in + held);
    variational_recording_measure(&part, &data.units, data.steps);
    data.series = variational_series(&part, &data.units, settings->window / 2);

    trial_result best = search(&data, settings);
    summary->best_step = best.best_step;
    summary->steps = best.steps;
    summary->loss = variational_predictive_loss(best.model, &data.held_out, data.lead_in, INFINITY);
    variational_recording_free(&data.series);
    variational_recording_free(&clean);
    return best.model;
}
