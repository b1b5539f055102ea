/* The engine around trained weights. */
#pragma once

#include "core/filterformer/weights.h"

/* Rows that pass through the network together: whole tiles and lanes for every instruction set,
 * and few enough that a layer's inputs stay in the first cache. */
#define FF_BLOCK 48

/* Takes the weights. */
filter *ff_engine_new(ff_weights *weights);
