/* How far an output may be from the truth: the state's law, taken through the output's formula.
 *
 * With X ~ N(mean, cov), the deviation of f is the root of E (f(X) - f(mean))^2. It is found from a
 * finished estimate, on any thread, so a tick pays nothing for it. */
#pragma once

#include "core/model/model.h"

/* Scratch for one model on one thread. */
typedef struct deviations deviations;

/* The model must outlive it. */
deviations *deviations_new(const filterd_model *model);
void deviations_free(deviations *self);

/* Whether the output reads a state. If not, it is known exactly and has no deviation. */
bool deviations_apply(const filterd_model *model, size_t output);

/* Exact for a formula that is linear in the state, and otherwise within a few percent. NaN where
 * the output is nil, or the estimate's doubles cannot tell. */
double deviations_of(deviations *self, const filterd_estimate *estimate, size_t output);
