/* The training loop, and the held-out scores. */
#pragma once

#include "core/filterformer/train/examples.h"

/* Trains the network on whitened examples, and fills in the summary's steps and scores. With
 * labels it keeps the weights that were best on the held-out ones, and calibrates on those. */
void descend(course *c, ff_weights *weights, const example_sets *sets,
             const learn_progress *progress, filterformer_summary *summary);
