/* Finds the readings that stand far from their neighbours on both sides, with no model. */
#pragma once

#include "core/fit/series.h"

/* Copies a series of one column to `out`, which has room for it, without its spikes. A lasting
 * jump is no spike. `step` is what the readings are rounded to. */
void spikes_remove(const filterd_series *readings, double step, filterd_series *out);
