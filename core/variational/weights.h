/* A trained model as named arrays, and back. docs/variational.md lists them. */
#pragma once

#include "core/base/tensors.h"
#include "core/model/model.h"
#include "core/variational/model.h"

/* For tensors_free. The set records how info defines its channels. */
tensors *variational_weights_new(const variational_model *model, const filterd_model_info *info);

/* The model, for free(); NULL if the set is not a sound one. */
variational_model *variational_weights_read(const tensors *set, filterd_error *error);

/* Whether the set was trained on channels that are named and computed as info's are. */
bool variational_weights_match(const tensors *set, const filterd_model_info *info);
