/* Rows of the network, each with the answer that it should give. */
#pragma once

#include "core/filterformer/train/corpus.h"

/* An example is a row up to its encoding, then the target in the network's own units: the mean
 * and the covariance's lower triangle, or the labels, with NaN for those that are missing.
 * For a guide that gets lost, the labels are in units of its `error`, and so is its factor, whose
 * lower triangle follows them. */
typedef struct {
    size_t count, capacity;
    size_t width, target_at;
    float *data;
} examples;

typedef struct {
    examples taught;
    examples validation; /* with labels */
} example_sets;

static inline float *example_at(const examples *set, size_t i)
{
    return set->data + i * set->width;
}

/* Collects as many as that many steps can use; 0 steps stands for a full training. It also draws
 * the reference paths, and sets the range of familiar inputs. */
bool examples_collect(corpus *c, ff_weights *weights, size_t steps, example_sets *out,
                      filterd_error *error);

/* Replaces the simulated examples by new ones. */
void examples_renew(corpus *c, const ff_weights *weights, examples *set);
void examples_free(example_sets *sets);
