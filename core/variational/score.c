#include "core/variational/score.h"

#include <stdlib.h>

#include "core/variational/state.h"

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/variational/elbo.h"
#include "core/variational/series.h"

/* In steps. Sequences are cut at these lengths and gaps, to bound memory; each piece pays for a
 * start from the prior. */
#define LONGEST_PIECE 4096
#define LONGEST_GAP 32

/* The log of the change of units at one tick; NaN if it reads nothing. */
static double log_scale(const variational_model *model, const double *y)
{
    double sum = 0;
    bool read = false;
    for (size_t k = 0; k < model->shape.channels; k++) {
        read |= !isnan(y[k]);
        sum += isnan(y[k]) ? 0 : log(model->units.scale[k]);
    }
    return read ? sum : NAN;
}

void variational_logliks(const variational_model *model, const variational_recording *recording,
                         double *out)
{
    variational_filter *filter = variational_filter_new(model);
    double *state = memory_new(variational_state_size(model), sizeof *state), nis;
    for (size_t t = 0; t < recording->count; t++) {
        out[t] = NAN;
        variational_filter_step(filter, state, recording->gaps[t],
                                recording->values + t * recording->channels,
                                &(variational_result){.nis = &nis, .loglik = &out[t]});
    }
    free(state);
    free(filter);
}

double variational_capped_loss(const variational_model *model,
                               const variational_recording *recording, size_t first, double cap)
{
    double *logliks = memory_new(recording->count + 1, sizeof *logliks), total = 0, ticks = 0;
    variational_logliks(model, recording, logliks);
    for (size_t t = first; t < recording->count; t++) {
        double units = log_scale(model, recording->values + t * recording->channels);
        if (!isnan(units)) {
            total += fmin(-logliks[t], units + cap);
            ticks++;
        }
    }
    free(logliks);
    return total / ticks;
}

static double draw_loss(const context *c, const variational_recording *series, elbo_step *steps,
                        rng *random)
{
    double total = 0;
    for (size_t first = 0, count; first < series->count; first += count) {
        count = variational_series_run(series, first, LONGEST_PIECE);
        for (size_t t = 0; t < count; t++) {
            const double *values = series->values + (first + t) * series->channels;
            steps[t].y.gap = t ? series->gaps[first + t] : 1;
            for (size_t k = 0; k < series->channels; k++) {
                steps[t].y.known[k] = !isnan(values[k]);
                steps[t].y.value[k] = isnan(values[k]) ? 0 : values[k];
            }
            for (size_t i = 0; i < states(c); i++)
                steps[t].draw[i] = rng_normal(random);
        }
        total += elbo_loss(c, count, steps);
    }
    return total;
}

variational_bound variational_elbo(const variational_model *model,
                                   const variational_recording *recording, size_t draws,
                                   uint64_t seed)
{
    double units = 0, ticks = 0;
    for (size_t t = 0; t < recording->count; t++) {
        double change = log_scale(model, recording->values + t * recording->channels);
        units += isnan(change) ? 0 : change;
        ticks += !isnan(change);
    }
    variational_filter *filter = variational_filter_new(model);
    context c = state_context(filter);
    variational_recording series = variational_series(recording, &model->units, LONGEST_GAP);
    elbo_step *steps =
        memory_new(series.count < LONGEST_PIECE ? series.count + 1 : LONGEST_PIECE, sizeof *steps);
    rng random = rng_new(seed, 0);
    double mean = 0, square = 0, n = (double)draws;
    for (size_t i = 0; i < draws; i++) {
        double loss = (draw_loss(&c, &series, steps, &random) + units) / ticks;
        double before = loss - mean;
        mean += before / (double)(i + 1);
        square += before * (loss - mean);
    }
    free(steps);
    free(filter);
    variational_recording_free(&series);
    return (variational_bound){mean, sqrt(square / (n * (n - 1)))};
}
