/* The law that a stream starts from. */
#pragma once

#include "core/reference/belief.h"

#include "core/reference/lanes.h"

/* Scratch for one system. */
typedef struct prior_work prior_work;

prior_work *prior_work_new(const reference_system *sys);
void prior_work_free(prior_work *work);

/* The law of X that these coefficients leave unchanged. False if X is not stable. */
bool prior_stationary(prior_work *work, const double *coefficients, belief *out);
