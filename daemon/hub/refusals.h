/* Whose ticks were refused lately, and why. */
#pragma once

#include "proto/rpc/errors.h"
#include "proto/rpc/names.h"

#define REFUSALS_KEPT 32

/* The refusals of one name for one cause. */
typedef struct {
    char name[NAMES_QUOTE_SIZE]; /* a stream, a model or a measurement; empty if none was read */
    rpc_code code;
    uint64_t count;
    int64_t last;          /* since 1970 */
    filterd_error example; /* the last one's message */
} refusal_row;

/* Starts as {0}. When it is full, the row that was added to longest ago makes room. */
typedef struct {
    refusal_row rows[REFUSALS_KEPT];
    size_t count;
} refusal_table;

void refusals_add(refusal_table *self, const char *name, size_t size, rpc_code code,
                  const char *cause, int64_t now);
