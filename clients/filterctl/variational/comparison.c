#include "clients/filterctl/variational/comparison.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "clients/filterctl/variational/collect.h"
#include "core/base/memory.h"
#include "core/variational/weights.h"

#define DRAWS 4     /* of the ELBO, whose error is already small over a few hundred ticks */
#define BLOCKS 16   /* neighbouring ticks are alike, so the error is taken between long blocks */
#define LEAD_IN 256 /* ticks of training data that settle the filters before the held-out ones */

void variational_comparison_note(tensors *weights, const variational_recording *recording,
                                 size_t trained)
{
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

/* Sets the figures of a pair, over the ticks that both predict. */
static void pair_up(const double *ours, const double *theirs, size_t count,
                    variational_comparison *out)
{
    out->ticks = 0;
    for (size_t t = 0; t < count; t++)
        out->ticks += !isnan(ours[t] - theirs[t]);
    double ticks = (double)out->ticks, gain[BLOCKS] = {0}, size[BLOCKS] = {0}, square = 0;
    out->loss = out->linear_loss = 0;
    for (size_t t = 0, seen = 0; t < count && seen < out->ticks; t++) {
        if (isnan(ours[t] - theirs[t]))
            continue;
        size_t block = seen++ * BLOCKS / out->ticks;
        out->loss -= ours[t] / ticks;
        out->linear_loss -= theirs[t] / ticks;
        gain[block] += ours[t] - theirs[t];
        size[block]++;
    }
    for (size_t block = 0; block < BLOCKS; block++)
        square += pow(gain[block] - size[block] * (out->linear_loss - out->loss), 2);
    out->error = sqrt(square * BLOCKS / (BLOCKS - 1)) / ticks;
}

static void compare(const variational_model *model, const variational_model *linear,
                    const variational_recording *recording, size_t first, size_t skip,
                    variational_comparison *out)
{
    double *ours = memory_new(recording->count + 1, sizeof *ours);
    double *theirs = memory_new(recording->count + 1, sizeof *theirs);
    variational_logliks(model, recording, ours);
    leave_out(recording, first, skip, ours);
    variational_logliks(linear, recording, theirs);
    out->linear_states = linear->shape.states;
    pair_up(ours, theirs, recording->count, out);
    free(ours);
    free(theirs);
}

bool variational_compare(const tensors *weights, const variational_recording *recording,
                         size_t skip, variational_comparison *out, filterd_error *error)
{
    variational_model *model = variational_weights_read(weights, VARIATIONAL_SERVED, error);
    variational_model *linear =
        model ? variational_weights_read(weights, VARIATIONAL_LINEAR, error) : NULL;
    if (!linear) {
        free(model);
        return false;
    }
    size_t trained = trained_ticks(weights, recording);
    size_t start = trained > LEAD_IN + skip ? trained - LEAD_IN - skip : 0;
    variational_recording scored =
        variational_recording_slice(recording, start, recording->count - start);
    *out = (variational_comparison){.shape = model->shape, .tail = trained > 0};
    compare(model, linear, &scored, trained - start, skip, out);
    if (out->ticks) {
        scored = variational_recording_slice(recording, trained, recording->count - trained);
        out->bound = variational_elbo(model, &scored, DRAWS, 0);
    }
    free(model);
    free(linear);
    return true;
}
