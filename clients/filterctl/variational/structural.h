/* The level, trend and season model that `filterctl init` would pick, as a yardstick. It is fitted
 * to the channels rather than the fields, so that its densities are of the same things. */
#pragma once

#include "core/base/tensors.h"
#include "core/variational/recording.h"

/* Fits it to the longest sequence and keeps it in the weights. Fails, with the cause, where init
 * finds no model, as for a constant channel. */
bool structural_fit(tensors *weights, const variational_recording *recording,
                    const char *const *names, filterd_error *error);

/* Writes each tick's loglik under the kept model, and returns its number of states; 0 if the
 * weights have none. */
size_t structural_logliks(const tensors *weights, const variational_recording *recording,
                          double *out);
