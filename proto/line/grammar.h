/* The grammar of one line, for reader.c. */
#pragma once

#include "core/base/bytes.h"
#include "proto/line/reader.h"

/* Starts as {0}; holds what a point refers to. */
typedef struct {
    filterd_bytes tags, fields;
} line_scratch;

/* Unescapes text in place. It starts at the measurement and has no line ending. */
bool line_parse(char *text, int64_t unit, line_scratch *scratch, line_point *point,
                filterd_error *error);
