/* Minus the ELBO of a batch of windows, and its gradient. */
#pragma once

#include "core/base/rng.h"
#include "core/variational/recording.h"
#include "core/variational/tape.h"

#define OBJECTIVE_BATCH TAPE_LANES

typedef struct objective objective;

/* Borrows the model, whose weights may change between calls. Windows have at most `longest` steps.
 */
objective *objective_new(const variational_model *model, size_t longest);
void objective_free(objective *goal);

/* Makes a window of the batch from `length` steps of a series (see series.h), and draws its path's
 * noise. Steps past the end of first's sequence read nothing, and each reading is hidden with the
 * chance `dropout`. */
void objective_set_window(objective *goal, size_t window, const variational_recording *series,
                          size_t first, size_t length, double dropout, rng *random);

/* The sum over the batch, for the first `length` steps of each window. */
double objective_evaluate(objective *goal, size_t length, double *gradient);
