/* Picks and fits a model for one column. Every candidate is fitted to the first part of the
 * readings and scored on the rest; the best is then fitted to all of them. */
#pragma once

#include "core/base/error.h"
#include "core/fit/draft.h"
#include "core/fit/series.h"

#define CANDIDATES_LEAST_READINGS 20
#define CANDIDATES_MAX (2 * DRAFT_KINDS + SEASON_MAX_FOUND + DRAFT_MAX_SEASONS)
#define CANDIDATES_NAMED_SPIKES 8

typedef struct {
    int64_t time_unit;  /* nanoseconds */
    size_t most_states; /* for this column */
    bool linear;        /* only constant coefficients, and no gate or alarm */
    bool for_many;      /* the model will serve other streams, with levels of their own */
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

    /* The same with a gate, fitted without the spikes. A gate acts on all of a model's channels. */
    draft_field gated;
    double gate_gain; /* in the loglik of all the readings */
    size_t spikes;    /* readings that it drops; 0 unless some stand far from their neighbours */
    int spike_lines[CANDIDATES_NAMED_SPIKES];
} candidate_list;

/* `readings` has one column, finite values, times that never fall, and lines. Its values may be
 * changed. Fails for one that is constant or too short. */
bool candidates_try(filterd_series *readings, const char *name, const candidate_limits *limits,
                    candidate_list *out, filterd_error *error);
