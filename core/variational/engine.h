/* The variational engine as a model runs it: see core/model/learned.h. */
#pragma once

#include "core/base/tensors.h"
#include "core/model/learned.h"

/* False for weights that are not sound. Otherwise *out is for filter_attach, and is NULL if they
 * were trained on other channels. */
bool variational_load(const tensors *weights, const filterd_model_info *info, filter **out,
                      filterd_error *error);
