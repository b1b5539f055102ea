/* Training from labels, with intervals that hold on a new recording.
 *
 * The labels are dealt into folds: whole recordings where possible, since each may have an error of
 * its own. Apart from them, validation labels choose the settings and stop each run. A network that
 * is trained without a fold gives that fold's errors, and those size the intervals. */
#pragma once

#include "core/filterformer/train/corpus.h"

/* The corpus must have its gap and span. Fills in the summary; NULL on failure. */
ff_weights *crossfit_train(corpus *c, filterformer_summary *summary, filterd_error *error);
