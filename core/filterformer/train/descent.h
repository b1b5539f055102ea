/* The training loop. */
#pragma once

#include "core/filterformer/train/examples.h"

typedef struct {
    const char *name;             /* of the stage, for the progress report */
    size_t steps;                 /* 0 chooses them from the network's size */
    double decay;                 /* of the MLP's weights, for labels that are mostly noise */
    void (*renew)(void *context); /* unless NULL, replaces the examples now and then */
    void *context;
} descent_plan;

/* Trains the network on whitened examples, and fills in the summary's steps. With labels
 * it keeps the weights that were best on the validation ticks, and returns their loss there. */
double descend(corpus *c, ff_weights *weights, const example_sets *sets, descent_plan plan,
               filterformer_summary *summary);
