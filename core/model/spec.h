/* A model as its file describes it: names, formulas and settings, each with its line.
 *
 * A reader fills it in and checks the file's structure. What needs meaning (names, shapes,
 * formulas, which sections go together) is checked by filterd_model_new. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FILTERD_MAX_STATES 64
#define FILTERD_MAX_CHANNELS 64
#define FILTERD_MAX_FIELDS 256
#define FILTERD_MAX_PARAMS 1024
#define FILTERD_MAX_ADAPTED 64
#define FILTERD_MAX_FEATURES 256
#define FILTERD_MAX_OUTPUTS 256
#define FILTERD_MAX_ALARMS 64
#define FILTERD_MAX_NOISES 256 /* columns of b1, and of b2 */
#define FILTERD_MAX_HISTORY 10000000
#define FILTERD_MAX_FORMULA 4000 /* bytes */

/* Throughout, a line of 0 or a NULL text means that the file leaves the thing out. */
typedef struct {
    const char *text;
    int line;
} filterd_text;

typedef struct {
    size_t count;
    filterd_text *items;
    int line;
} filterd_texts;

typedef struct {
    filterd_text name, value;
} filterd_pair;

typedef struct {
    size_t count;
    filterd_pair *items;
    int line;
} filterd_pairs;

typedef enum {
    FILTERD_BLOCK_ABSENT,
    FILTERD_BLOCK_SCALAR,   /* x: one entry */
    FILTERD_BLOCK_LIST,     /* [a, b]: `rows` entries, and cols is 1 */
    FILTERD_BLOCK_MATRIX,   /* [[a, b], [c, d]]: rows x cols entries, row-major */
    FILTERD_BLOCK_DIAGONAL, /* {diag: [a, b]}: `rows` entries, and cols is rows */
} filterd_block_form;

typedef struct {
    filterd_block_form form;
    size_t rows, cols;
    filterd_text *entries; /* formulas */
    int line;
} filterd_block;

typedef struct {
    filterd_text name;
    double value, min, max; /* the bounds are infinite where left out */
    bool fit;
    uint32_t
        adapt; /* the ticks that each stream remembers as it learns the value; 0: it does not */
} filterd_param;

typedef enum {
    FILTERD_FEATURE_EMA,
    FILTERD_FEATURE_VARIANCE,
    FILTERD_FEATURE_LAG,
    FILTERD_FEATURE_MAX,
    FILTERD_FEATURE_MIN,
    FILTERD_FEATURE_INTEGRAL,
    FILTERD_FEATURE_INNOVATION,
    FILTERD_FEATURE_NIS,
} filterd_feature_kind;

typedef struct {
    filterd_text name;
    filterd_feature_kind kind;
    filterd_text channel;
    filterd_text scale; /* `tau`, `by` or `ticks`: a duration, or a formula of parameters */
} filterd_feature;

typedef struct {
    filterd_text field;
    double low, high;
} filterd_range;

/* What an alarm has beside its `when`. */
typedef struct {
    filterd_text until;
    int64_t delay; /* `for`, in nanoseconds */
} filterd_alarm_rule;

typedef enum {
    FILTERD_PRIOR_ABSENT,
    FILTERD_PRIOR_GIVEN,
    FILTERD_PRIOR_DIFFUSE,
    FILTERD_PRIOR_STATIONARY,
} filterd_prior_kind;

/* NAME.params.csv: parameter values of single streams. */
typedef struct {
    size_t columns, rows;
    size_t *param;     /* for each column, its index in params */
    const char **keys; /* for each row; distinct, in strcmp order */
    double *values;    /* rows x columns; NaN keeps the model's value */
} filterd_param_table;

typedef struct {
    int64_t time_unit; /* nanoseconds, like every duration below */
    filterd_texts fields, state, hold;
    filterd_pairs observe, angles, outputs, defaults;
    size_t param_count, feature_count;
    filterd_param *params;
    filterd_feature *features;
    filterd_param_table own_params;

    struct {
        int line;
        filterd_block a0, a1, b1, b2;
        filterd_text tails;
    } signal;
    struct {
        int line;
        filterd_block A0, A1, B1, B2;
    } path;
    struct {
        int line;
        filterd_block h0, H, R;
        filterd_text tails;
    } samples;
    struct {
        int line;
        filterd_block c, F, Q;
        filterd_text tails;
    } steps;
    struct {
        int line;
        filterd_prior_kind kind;
        filterd_block mean, cov;
    } prior;

    struct {
        int line;
        double sigmas;
        unsigned recover;
    } gate;
    int64_t late, max_gap, expire, silent; /* 0: none */
    int64_t history;                       /* -1: the default */
    bool drop_same_time;
    filterd_pairs alarms; /* all but `silent` */
    struct {
        filterd_text measurement;
        filterd_texts key;
    } line;
    struct {
        filterd_texts topics;
    } mqtt;
    struct {
        filterd_pairs fields; /* a field's name, and its path in a payload */
        filterd_text time;
        int64_t unit; /* of a time that is a number; 0 goes by its size */
    } json;

    /* Training settings, read by each engine. A list arrives with its items joined by commas. */
    filterd_pairs filterformer, variational;

    struct arena *pool; /* owns all that the spec points to */

    filterd_pairs resolution;
    size_t range_count;
    filterd_range *ranges;
    filterd_alarm_rule *alarm_rules; /* one for each of `alarms`, or NULL */
} filterd_spec;

/* An empty spec with the defaults of time_unit and history, and one reference. */
filterd_spec *filterd_spec_new(void);

/* Models share a spec, which must not change once one is made from it. Both are thread-safe. */
const filterd_spec *filterd_spec_retain(const filterd_spec *spec);
void filterd_spec_release(const filterd_spec *spec);
