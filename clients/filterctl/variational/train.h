/* `filterctl train --engine variational`, once the files are read. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/tensors.h"
#include "core/fit/series.h"
#include "core/model/model.h"

/* The weights, for tensors_free, or NULL. Appends lines for the user to summary. steps, unless 0,
 * replaces the model's setting. If the weights fail their held-out check, `fault` says why. */
tensors *variational_command_train(const filterd_model *model, const filterd_series *streams,
                                   size_t count, uint64_t seed, size_t steps,
                                   filterd_bytes *summary, filterd_error *fault,
                                   filterd_error *error);
