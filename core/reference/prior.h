/* The law that a stream starts from. */
#pragma once

#include "core/model/stage.h"

/* Sets the model's prior, if it is the same for every stream. False if it should be stationary, and
 * the signal is not stable. */
bool prior_compile(filterd_model *model, filterd_error *error);

/* The prior of a block that starts, which it refuses if there is none. It evaluates what it needs
 * into the coefficients. */
void prior_find(stage_work *stages, filter_block *block, double *coefficients, belief *out);
