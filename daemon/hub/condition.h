/* A stream's health in one word. docs/dashboard.md gives the meanings. */
#pragma once

#include "daemon/hub/model.h"

/* The worst comes first, and the first that applies is the stream's. */
typedef enum {
    CONDITION_REFUSED,
    CONDITION_QUIET,
    CONDITION_NO_READINGS,
    CONDITION_GATED,
    CONDITION_WAITING,
    CONDITION_OUT_OF_RANGE,
    CONDITION_STALE,
    CONDITION_UNFAMILIAR,
    CONDITION_PAST_HORIZON,
    CONDITION_SURPRISED,
    CONDITION_CAUTIOUS,
    CONDITION_UNSCORED,
    CONDITION_OK,
    CONDITIONS
} condition;

extern const char *const condition_names[CONDITIONS];

condition condition_of(const hub_stream *stream, int64_t now);
