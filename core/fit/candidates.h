/* Picks and fits a model for one column. Every candidate is fitted to the first part of the
 * readings and scored on the rest; the best is then fitted to all of them. */
#pragma once

#include "core/base/error.h"
#include "core/fit/draft.h"
#include "core/fit/series.h"

#define CANDIDATES_LEAST_READINGS 20
#define CANDIDATES_MAX (2 * DRAFT_KINDS + SEASON_MAX_FOUND)

typedef struct {
    int64_t time_unit;  /* nanoseconds */
    size_t most_states; /* for this column */
    bool linear;        /* constant coefficients only */
} candidate_limits;

typedef struct {
    draft_field field;
    double loglik; /* of the held-out readings; -INFINITY if it could not be fitted */
} candidate;

typedef struct {
    size_t readings, held_out;
    size_t count, chosen;
    candidate tried[CANDIDATES_MAX];
    draft_field field; /* the chosen one, fitted to all the readings */
} candidate_list;

/* `readings` has one column, finite values, and times that never fall. Fails for one that is
 * constant or too short. */
bool candidates_try(const filterd_series *readings, const char *name,
                    const candidate_limits *limits, candidate_list *out, filterd_error *error);
