/* The family of models that `init` chooses among. Each field has its own, independent one. */
#pragma once

#include "core/base/arena.h"
#include "core/fit/calm.h"
#include "core/fit/profile.h"
#include "core/model/spec.h"

#define DRAFT_MAX_SEASONS 3

typedef enum {
    DRAFT_LEVEL,      /* a random walk */
    DRAFT_TREND,      /* whose slope is one too */
    DRAFT_REVERTING,  /* pulled back to a constant mean */
    DRAFT_SWINGING,   /* a random walk, plus swings that are pulled back to 0 */
    DRAFT_VOLATILITY, /* a random walk whose variance follows the path's recent one */
    DRAFT_KINDS
} draft_kind;

/* In the order in which a field's parameters are written. */
typedef enum {
    DRAFT_NOISE,
    DRAFT_DRIFT,
    DRAFT_BEND,
    DRAFT_MEAN,
    DRAFT_SWAY,
    DRAFT_MEMORY,
    DRAFT_GAIN,
    DRAFT_WINDOW,
    DRAFT_PERIOD,                                    /* then one for each further season */
    DRAFT_CHANGE = DRAFT_PERIOD + DRAFT_MAX_SEASONS, /* likewise */
    DRAFT_PARAMS = DRAFT_CHANGE + DRAFT_MAX_SEASONS
} draft_param;

typedef struct {
    const char *name; /* one that formulas can use */
    draft_kind kind;
    size_t season_count;
    season seasons[DRAFT_MAX_SEASONS]; /* two states a harmonic, so that their shapes may wander */
    profile profile; /* fixed. If it has terms, the seasons are departures from it, which fade */
    double values[DRAFT_PARAMS], least[DRAFT_PARAMS];
    double variance; /* of the readings, which bounds the size of a season */

    double step; /* that the readings are rounded to; or 0 */
    double turn; /* their period, if they are angles; or 0 */
    bool gated;  /* they have spikes */
    bool adapts; /* each stream learns the sizes of its noises */
    calm_alarm alarm;
} draft_field;

/* Whether a parameter scales with the readings, and so differs from one stream to the next. */
bool draft_is_size(draft_param param);

bool draft_uses(const draft_field *field, draft_param param);
size_t draft_states(const draft_field *field);

/* Such as "a trend, a daily season and a weekly season". */
const char *draft_describe(const draft_field *field, arena *pool);

/* A spec, with the words that explain it to its reader. They live as long as the spec. */
typedef struct {
    filterd_spec *spec;
    const char **field_notes;
    const char **param_notes; /* NULL where an earlier one of its kind has the note */
} draft_model;

/* The time unit is in nanoseconds. The caller releases the spec. */
draft_model draft_build(const draft_field *fields, size_t count, int64_t time_unit);

/* For each column's header, a distinct field name that formulas can use. */
void draft_name_fields(const char *const *headers, size_t count, arena *pool, const char **names);
