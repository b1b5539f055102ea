/* The models that `init` chooses among, and their text. Each field has its own, independent one. */
#pragma once

#include "core/base/arena.h"
#include "core/base/bytes.h"
#include "core/fit/season.h"

typedef enum {
    DRAFT_LEVEL,      /* a random walk */
    DRAFT_TREND,      /* whose slope is one too */
    DRAFT_REVERTING,  /* pulled back to a mean */
    DRAFT_VOLATILITY, /* whose variance follows the path's recent one */
    DRAFT_KINDS
} draft_kind;

/* In the order in which a field's parameters are written. */
typedef enum {
    DRAFT_NOISE,
    DRAFT_DRIFT,
    DRAFT_BEND,
    DRAFT_MEAN,
    DRAFT_MEMORY,
    DRAFT_GAIN,
    DRAFT_WINDOW,
    DRAFT_PERIOD,
    DRAFT_CHANGE,
    DRAFT_PARAMS
} draft_param;

typedef struct {
    const char *name; /* one that formulas can use */
    draft_kind kind;
    season cycle; /* none if it has no harmonics */
    double values[DRAFT_PARAMS], least[DRAFT_PARAMS];
    double variance; /* of the readings, which bounds the size of a cycle */
} draft_field;

typedef struct {
    const char *time_unit;
    size_t count;
    draft_field *fields;
} draft;

bool draft_uses(const draft_field *field, draft_param param);
size_t draft_states(const draft_field *field);

/* Such as "a trend with a yearly season". */
const char *draft_describe(const draft_field *field, arena *pool);

/* Appends the model as commented YAML. */
void draft_write(const draft *model, filterd_bytes *out);

/* For each column's header, a distinct field name that formulas can use. */
void draft_name_fields(const char *const *headers, size_t count, arena *pool, const char **names);
