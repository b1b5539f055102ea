/* The weights from which training starts. */
#pragma once

#include "core/filterformer/train/examples.h"

/* The examples must be whitened. */
void start_network(const ff_weights *weights, const examples *set, bool labels, rng *random);

/* How large a layer's entries are, relative to the usual; its steps are in proportion. */
double start_scale(const ff_network *net, size_t layer);
