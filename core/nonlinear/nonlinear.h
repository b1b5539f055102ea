/* The reference filter of a model that has no exact one. */
#pragma once

#include "core/model/filter.h"

/* The Gaussian-sum filter, or the particle filter if the model's options ask for particles. */
filter *nonlinear_new(filterd_model *model, filterd_error *error);
