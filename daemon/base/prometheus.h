/* Prometheus' text format. A service adds its own series to /metrics by calling these from its
 * `metrics` hook. Every name gets "filterd_" before it. */
#pragma once

#include "core/base/bytes.h"

/* Begins a family, whose samples must follow together. It is a counter if its name ends in _total,
 * and else a gauge. */
void prometheus_family(filterd_bytes *out, const char *name, const char *help);

/* The labels are names and values in turn, up to a NULL. A NaN leaves the sample out. */
void prometheus_sample(filterd_bytes *out, const char *name, double value, ...)
    __attribute__((sentinel));

/* A family of one sample without labels. */
void prometheus_single(filterd_bytes *out, const char *name, const char *help, double value);

/* counts[i] fell in (bounds[i - 1], bounds[i]]; the last of the `count` bounds is infinite. */
void prometheus_histogram(filterd_bytes *out, const char *name, const char *help,
                          const double *bounds, const uint64_t *counts, size_t count, double sum);
