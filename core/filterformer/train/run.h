/* One network from start to finish: its units, its examples, the descent and the rounding. */
#pragma once

#include "core/filterformer/train/descent.h"

/* The corpus must have its gap and span. *loss is as descend() returns it. NULL on failure. */
ff_weights *run_training(corpus *c, descent_plan plan, filterformer_summary *summary, double *loss,
                         filterd_error *error);
