/* From a point to a tick of one model. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/spec.h"
#include "proto/line/reader.h"

typedef enum {
    LINE_ROUTED,
    LINE_UNRELATED, /* the point has none of the model's fields */
    LINE_UNFIT,     /* it lacks a tag of the key, or has a string for a field */
} line_routing;

/* The measurement whose points feed this model. */
const char *line_measurement(const char *model, const filterd_spec *spec);

/* Replaces `stream` with the stream's name, NUL-terminated past its size, and fills in one value
 * per field of the model, NaN where the point has none. Otherwise the error says why not, and
 * `stream` is empty only if the point gives no name. */
line_routing line_route(const line_point *point, const char *model, const filterd_spec *spec,
                        filterd_bytes *stream, double *values, filterd_error *error);
