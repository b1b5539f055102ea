/* A JSON object as a flat list of names and texts: {"a": {"b": [7]}} has the leaf a.b.0, with the
 * text 7. Numbers keep their digits, so a time in nanoseconds is not rounded. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

#define JSON_MAX_BYTES (1 << 20)
#define JSON_MAX_DEPTH 32
#define JSON_MAX_LEAVES 4096
#define JSON_MAX_NAME 1024 /* bytes, with the names above it */

/* Starts as {0}, and may be parsed into again and again. */
typedef struct {
    size_t count;
    filterd_bytes places, text;
} json_leaves;

void json_leaves_free(json_leaves *self);

/* False unless the bytes are one object within the limits. */
bool json_leaves_parse(json_leaves *self, const void *data, size_t size, filterd_error *error);

/* These are valid until the next parse. The text of null is empty, and true and false are 1 and 0.
 */
const char *json_leaf_name(const json_leaves *self, size_t index);
const char *json_leaf_text(const json_leaves *self, size_t index);

/* The text of the last leaf of that name; or NULL. */
const char *json_leaves_find(const json_leaves *self, const char *name);
