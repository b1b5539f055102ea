#include "clients/filterctl/variational/comparison.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "clients/filterctl/variational/collect.h"
#include "clients/filterctl/variational/structural.h"
#include "core/base/memory.h"
#include "core/variational/weights.h"

#define DRAWS 4   /* of the ELBO, whose error is already small over a few hundred ticks */
#define BLOCKS 16 /* neighbouring ticks are alike, so the error is taken between long blocks */

void variational_comparison_note(tensors *weights, const variational_recording *recording,
                                 size_t trained)
{
    tensors_add_note(weights, "recorded_ticks",
                     arena_printf(weights->pool, "%zu", recording->count));
    tensors_add_note(weights, "trained_ticks", arena_printf(weights->pool, "%zu", trained));
    tensors_add_note(
        weights, "trained_hash",
        arena_printf(weights->pool, "%016" PRIx64, variational_fingerprint(recording, trained)));
}

/* How many of the recording's first ticks are the ones that were trained on: all those, or none. */
static size_t trained_ticks(const tensors *weights, const variational_recording *recording)
{
    const char *ticks = tensors_note(weights, "trained_ticks");
    const char *hash = tensors_note(weights, "trained_hash");
    size_t count = ticks && hash ? strtoull(ticks, NULL, 10) : 0;
    bool same = count && count <= recording->count &&
                variational_fingerprint(recording, count) == strtoull(hash, NULL, 16);
    return same ? count : 0;
}

/* Blanks the logliks that are not to be scored. */
static void leave_out(const variational_recording *recording, size_t first, size_t skip,
                      double *logliks)
{
    for (size_t t = 0, age = 0; t < recording->count; t++) {
        age = isinf(recording->gaps[t]) ? 0 : age + 1;
        if (t < first || age < skip)
            logliks[t] = NAN;
    }
}

/* Over the ticks where ours is a number: the mean of ours - theirs, and its standard error. */
static double mean_lead(const double *ours, const double *theirs, size_t count, size_t ticks,
                        double *error)
{
    double sums[BLOCKS] = {0}, sizes[BLOCKS] = {0}, mean = 0, square = 0;
    for (size_t t = 0, seen = 0; t < count && seen < ticks; t++) {
        if (isnan(ours[t]))
            continue;
        size_t block = seen++ * BLOCKS / ticks;
        sums[block] += ours[t] - theirs[t];
        sizes[block]++;
        mean += (ours[t] - theirs[t]) / (double)ticks;
    }
    for (size_t block = 0; block < BLOCKS; block++)
        square += pow(sums[block] - sizes[block] * mean, 2);
    *error = sqrt(square * BLOCKS / (BLOCKS - 1)) / (double)ticks;
    return mean;
}

/* theirs is RIVALS x count. */
static void tally(double *ours, const double *theirs, size_t count, variational_comparison *out)
{
    for (size_t t = 0; t < count; t++) {
        for (size_t r = 0; r < RIVALS; r++)
            ours[t] = isnan(theirs[r * count + t]) ? NAN : ours[t];
        out->ticks += !isnan(ours[t]);
        out->loss -= isnan(ours[t]) ? 0 : ours[t];
    }
    out->loss /= (double)out->ticks;
    for (variational_rival r = 0; r < RIVALS; r++) {
        out->linear[r].loss = out->loss + mean_lead(ours, theirs + r * count, count, out->ticks,
                                                    &out->linear[r].error);
        if (out->linear[r].states && out->linear[r].loss < out->linear[out->best].loss)
            out->best = r;
    }
}

bool variational_compare(const tensors *weights, const variational_recording *recording,
                         size_t skip, variational_comparison *out, filterd_error *error)
{
    variational_model *model = variational_weights_read(weights, VARIATIONAL_SERVED, error);
    variational_model *linear =
        model ? variational_weights_read(weights, VARIATIONAL_LINEAR, error) : NULL;
    if (!linear || linear->shape.channels != recording->channels ||
        model->shape.channels != recording->channels) {
        if (linear)
            filterd_error_set(error, 0, "the variational weights are for other channels");
        free(model);
        free(linear);
        return false;
    }
    size_t trained = trained_ticks(weights, recording), count = recording->count;
    *out = (variational_comparison){.shape = model->shape};
    double *ours = memory_new((1 + RIVALS) * count + 1, sizeof *ours), *theirs = ours + count;
    variational_logliks(model, recording, ours);
    leave_out(recording, trained, skip, ours);
    variational_logliks(linear, recording, theirs + RIVAL_LEARNED * count);
    out->linear[RIVAL_LEARNED].states = linear->shape.states;
    out->linear[RIVAL_STRUCTURAL].states =
        structural_logliks(weights, recording, theirs + RIVAL_STRUCTURAL * count);
    tally(ours, theirs, count, out);
    /* A longer file may begin with the training recording, and go on with ticks that are new. */
    const char *recorded = trained ? tensors_note(weights, "recorded_ticks") : NULL;
    for (size_t t = 0, end = recorded ? strtoull(recorded, NULL, 10) : 0; t < end && t < count; t++)
        out->tail += !isnan(ours[t]);
    if (out->ticks) {
        variational_recording fresh =
            variational_recording_slice(recording, trained, count - trained);
        out->bound = variational_elbo(model, &fresh, DRAWS, 0);
    }
    free(ours);
    free(model);
    free(linear);
    return true;
}
