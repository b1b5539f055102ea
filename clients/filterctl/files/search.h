/* Picks and fits a model for each column of a recording. Every candidate is fitted to the first
 * part of the readings and scored on the rest; the best is then fitted to all of them. */
#pragma once

#include "clients/filterctl/files/draft.h"
#include "core/base/error.h"
#include "core/fit/series.h"

#define SEARCH_LEAST_READINGS 20
#define SEARCH_MAX_TRIALS (DRAFT_KINDS + SEASON_MAX_FOUND + 2)

typedef struct {
    const char *time_unit;
    int64_t unit;                      /* the same in nanoseconds */
    size_t most_readings, most_states; /* of one column */
    bool linear;                       /* constant coefficients only */
} search_plan;

/* For a model of that many of the series' columns. */
search_plan search_plan_for(const filterd_series *series, size_t columns, bool linear);

typedef struct {
    size_t readings, held_out;
    size_t count, chosen;
    struct {
        draft_field field;
        double loglik; /* of the held-out readings */
    } trials[SEARCH_MAX_TRIALS];
} search_report;

/* The caller has set field->name. Rows whose time runs backwards are skipped, as `run` refuses
 * them. Fails for a constant column, or one with too few readings. */
bool search_column(const filterd_series *series, size_t column, const search_plan *plan,
                   draft_field *field, search_report *report, filterd_error *error);

/* Appends the text of the best model with constant coefficients, whose fields are all the series'
 * columns in order. */
bool search_linear_model(const filterd_series *series, const char *const *names,
                         filterd_bytes *yaml, filterd_error *error);
