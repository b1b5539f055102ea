/* The cluster in `stats` and /metrics, as this daemon has last heard of it. */
#pragma once

#include "core/base/bytes.h"

/* Hooks of the server. The context is the `cluster`. */
void cluster_stats(void *context, filterd_bytes *out);
void cluster_metrics(void *context, filterd_bytes *out);
