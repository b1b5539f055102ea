/* The reference filter of a model that has no exact one: a Gaussian-sum filter. Within a tick its
 * law is a mixture (mixture.h), and at the end one Gaussian with the same mean and covariance.
 *
 * States that enter linearly are moved into F and H, and treated exactly. A curved mean is
 * regressed on 2k + 1 sigma points in the k states that it reads, a channel at a time (sigma.h).
 * Where the curve adds much to a variance, the law is first split into narrower ones (rules.h). The
 * split grows in smoothly, so that `fit` meets a smooth likelihood. Sigma points learn nothing from
 * a noise that reads states, so the law is always split along those. Student's t is a mixture of
 * normal laws, whose widest stretches to meet a reading beyond it (tails.h). signal.h carries laws
 * over a gap, rts.h smooths and sampler.h simulates. */
#pragma once

#include "core/model/filter.h"

/* The Gaussian-sum filter, or the particle filter if the model's options ask for particles. */
filter *nonlinear_new(filterd_model *model, filterd_error *error);
