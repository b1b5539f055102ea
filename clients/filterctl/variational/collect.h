/* From recorded fields to the channels and gaps that the variational engine would be served. */
#pragma once

#include "core/fit/series.h"
#include "core/model/model.h"
#include "core/variational/recording.h"

/* Each stream becomes one sequence or, where the model starts it again, several. Ticks that the
 * model refuses are left out and counted. The caller frees out, also on failure. */
bool variational_collect(const filterd_model *model, const filterd_series *streams, size_t count,
                         variational_recording *out, size_t *refused, filterd_error *error);

/* Identifies the first `ticks` ticks, which the recording must have. */
uint64_t variational_fingerprint(const variational_recording *recording, size_t ticks);
