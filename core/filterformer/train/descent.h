/* The training loop, and the held-out scores. */
#pragma once

#include "core/filterformer/train/examples.h"

typedef struct {
    const char *name; /* of the stage, for the progress report */
    size_t steps;     /* 0 chooses them from the network's size */
    double decay;     /* of the MLP's weights */
} descent_plan;

/* Trains the network on whitened examples, and fills in the summary's steps and errors. With labels
 * it keeps the weights that were best on the validation ticks, and returns their loss there. */
double descend(corpus *c, ff_weights *weights, const example_sets *sets, descent_plan plan,
               const learn_progress *progress, filterformer_summary *summary);
