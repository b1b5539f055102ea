/* Each stream's own parameters. A short stream says little, and its maximum likelihood often puts a
 * variance at 0, so each is pulled towards the values that suit all the streams together. */
#pragma once

#include "core/fit/fit.h"

typedef struct {
    bool fitted; /* if not, the result's note has the cause */
    fit_result result;
} stream_fit;

/* One for each of the series, from the pool. `shared` is their fit together. */
stream_fit *fit_each_stream(const likelihood *data, const fit_result *shared, arena *pool);

/* The fitted values laid over the spec's own_params, whose other rows and columns stay. The table
 * is from the pool, and borrows the keys. */
filterd_param_table fit_stream_table(const likelihood *data, const stream_fit *fits, arena *pool);
