/* Training sees whitened rows, and targets less their linear part. Both maps are then folded into
 * the weights, so that serving pays for neither. */
#pragma once

#include "core/filterformer/train/examples.h"

typedef struct whitening whitening;

/* Changes every example in place. With labels, it also makes the states' scale that of the
 * linear map's errors. */
whitening *whiten_examples(example_sets *sets, ff_weights *weights, bool labels);

/* The same maps, for a guided network's new examples. */
void whiten_more(const whitening *maps, examples *set, const ff_weights *weights);

/* Makes the weights read rows as the encoder writes them, and frees the maps. */
void whiten_fold(whitening *maps, ff_weights *weights);
