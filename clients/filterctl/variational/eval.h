/* What `filterctl eval` adds for the variational engine. */
#pragma once

#include "core/base/bytes.h"
#include "core/fit/series.h"
#include "core/model/model.h"

/* Appends the held-out comparison: lines of text, or a comma and the JSON member "held_out". The
 * first `skip` ticks of each stream are not scored. */
bool variational_command_eval(const filterd_model *model, const char *yaml_path,
                              const filterd_series *streams, size_t count, size_t skip, bool json,
                              filterd_bytes *out, filterd_error *error);
