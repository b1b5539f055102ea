/* The exact filter of a linear, conditionally Gaussian system. */
#pragma once

#include "core/model/filter.h"

/* Completes the model's prior. NULL, with the cause, if it has none. */
filter *reference_new(filterd_model *model, filterd_error *error);
