/* Chooses and fits a model for a recording: all that `filterctl init` does but for reading the file
 * and writing the model, which proto/model/draft_yaml.h turns into text. */
#pragma once

#include "core/fit/candidates.h"
#include "core/fit/fit.h"

typedef struct {
    bool every_column; /* fail on a column that cannot be modelled, and do not leave it out */
    bool linear;       /* only constant coefficients, and no gate or alarm */
    bool for_many;     /* streams, each of which then learns the sizes of its own noises */
} choose_options;

typedef struct {
    const char *name; /* as a field */
    bool modelled;
    filterd_error cause; /* if it is not */
    candidate_list candidates;
} chosen_column;

typedef struct {
    draft_model model;
    const filterd_series *series; /* the longest, on which the choice was made */
    chosen_column *columns;       /* one for each of its columns */
    size_t backwards;             /* rows that were skipped, as their time runs backwards */
    int backwards_line;           /* of the first of them */
    arena *pool;
} model_choice;

/* `headers` name the series' columns. An error may have a line of the recording. Whatever it
 * returns, the caller frees the choice. */
bool choose_model(const filterd_series *series, size_t count, const char *const *headers,
                  const choose_options *options, model_choice *out, filterd_error *error);
void choice_free(model_choice *choice);
