/* Runs the posterior's backward kernels over the states that the filter left. */
#pragma once

#include "core/variational/filter.h"

/* Says where the laws of tick `index` go. */
typedef variational_result variational_destination(void *owner, size_t index);

/* states holds the state after each of count consecutive ticks, stride doubles apart. The law of
 * each tick given all of them is written, last tick first; states that are still zero are passed
 * over. */
void variational_smooth(const variational_filter *filter, size_t count, const double *states,
                        size_t stride, variational_destination *destination, void *owner);
