/* A trained model as named float64 arrays, laid out as in model.h, and back.
 *
 * The arrays are gap, centre, scale, floor, low, high, pace, prior.mean, prior.root, lq, lr, and
 * .w1 and .w2 of drift, emission, noise, cell, marginal and kernel. The notes are engine, version,
 * channels, posterior, linear.posterior, init_model, recorded_ticks, trained_ticks and
 * trained_hash. */
#pragma once

#include "core/base/tensors.h"
#include "core/model/model.h"
#include "core/variational/model.h"

/* A set holds the model that is served, and a linear one trained on the same ticks. Each is named
 * by the prefix of its arrays. */
#define VARIATIONAL_SERVED ""
#define VARIATIONAL_LINEAR "linear."

/* For tensors_free. The set records how info defines its channels. */
tensors *variational_weights_new(const variational_model *served, const variational_model *linear,
                                 const filterd_model_info *info);

/* One of the two, for free(); NULL if the set is not a sound one. */
variational_model *variational_weights_read(const tensors *set, const char *prefix,
                                            filterd_error *error);

/* Whether the set was trained on channels that are named and computed as info's are. */
bool variational_weights_match(const tensors *set, const filterd_model_info *info);
