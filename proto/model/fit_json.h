/* What a fit found, as the JSON object of `filterctl fit --json`. */
#pragma once

#include "core/base/bytes.h"
#include "core/fit/per_stream.h"

/* `all` is the fit of all series together. `each` has one for every series, or is NULL. */
void fit_json(const likelihood *data, const fit_result *all, const stream_fit *each,
              filterd_bytes *out);
