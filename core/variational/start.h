/* Where training starts: a slowly decaying linear model whose first states are channels. */
#pragma once

#include "core/base/rng.h"
#include "core/variational/recording.h"

/* Sets the weights and paces of a new model, from its standardised series and each channel's RMS
 * step. */
void variational_start(variational_model *model, const variational_recording *series,
                       const double *steps, rng *random);
