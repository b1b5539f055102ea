/* The inside of a model, for core alone. */
#pragma once

#include <stdatomic.h>

#include "core/linalg/belief.h"
#include "core/model/filter.h"
#include "core/model/formula.h"
#include "core/model/system.h"
#include "core/model/terms.h"

/* Formulas read one array of variables. After these come the path (inputs, channels, features and
 * own parameters, as a stream keeps them), with `resolution` the packed covariance of the
 * channels' rounding, the state's mean, a tick's fields, and the Filterformer's mean. */
enum {
    SLOT_T,
    SLOT_CLOCK,
    SLOT_DT,
    SLOT_NIS,
    SLOT_PATH
};

/* Offsets in a stream's path; a variable's slot is SLOT_PATH more. Inputs lie at 0. */
typedef struct {
    size_t last, features, own, size;
} path_layout;

/* Offsets in a stream's data, in 8-byte words. The path lies at 0. */
typedef struct {
    size_t read_at;      /* per channel, an int64: the stream's age at its last reading, or -1 */
    size_t strikes;      /* per channel, if it counts_strikes: outliers in a row */
    size_t law, diffuse; /* the reference's, as a belief has them */
    size_t held_since;   /* per alarm, if one has `for`: see outputs.c */

    /* With `adapt`. Its first three are per parameter. */
    size_t starts;      /* the value before anything was learned */
    size_t proven;      /* the latest value on which an accepted tick's score depended */
    size_t slopes;      /* of the law */
    size_t information; /* packed */
    size_t lessons;     /* the ticks learned from */
    size_t habits;      /* per channel */

    size_t filters; /* each one's own state, in turn */
    size_t last;    /* the latest estimate's values; all before it is what filtering needs */
    size_t size;
} stream_layout;

/* What a stream that adapts knows of a channel. It is stored. */
typedef struct {
    double last, run; /* the latest reading, and how many in a row were the same */
    double usual;     /* the fading mean of such runs' repeats */
    double wild;      /* the fading share of readings beyond the gate */
} channel_habits;

/* So many readings beyond the gate are no outliers. They say that the parameters are wrong, and
 * must get through to correct them. */
#define HABITS_MOST_WILD 0.3

/* Coefficients that are evaluated together, each distinct formula once. */
typedef struct {
    size_t formula_count, entry_count;
    formula *formulas;
    struct model_entry {
        size_t coefficient, formula;
    } * entries;
    size_t slot_count;
    size_t *slots;   /* that the formulas and the section's terms read, each once; no state */
    bool reads_past; /* a channel or a feature */
} model_stage;

typedef enum {
    STAGE_BEFORE, /* `signal` and `path`, at the previous tick */
    STAGE_STEP,   /* `steps` */
    STAGE_READ,   /* `samples` */
    STAGE_PRIOR,
    STAGES
} model_stage_kind;

typedef struct {
    filterd_feature_kind kind;
    size_t source; /* its channel, or its state */
    bool of_state;
    size_t line;   /* which of a stream's lag lines, for `lag` */
    formula scale; /* in time units, or for innovations in readings */
} model_feature;

typedef struct {
    formula when, until;
    bool has_until;
    int64_t delay; /* nanoseconds */
} model_alarm;

typedef struct {
    const filterd_param *param;
    size_t at;        /* in a stream's path */
    bool logarithmic; /* it moves by factors */
    double min, max;  /* finite */
} model_adapted;

struct filterd_model {
    filterd_model_info info;
    atomic_size_t references;
    arena *pool;

    double unit;          /* of time, in nanoseconds */
    uint64_t longest_gap; /* max_gap, or UINT64_MAX */

    path_layout path;
    stream_layout stream;
    size_t rounding_slot, mean_slot, field_slot, learned_slot, slots;
    bool reads_learned;  /* outputs and alarms need a learned filter's estimate */
    double *first_path;  /* what a stream knows before any tick */
    bool *needed;        /* per input and channel: a stream waits for it */
    bool *held;          /* per field */
    bool plain_channels; /* each is its field, and none is held */
    formula *channels, *outputs;
    size_t given_count, *givens; /* slots that an output reads beside a state */
    formula *field_steps;        /* per field: its `resolution`, or 0 */
    formula *rounding;           /* per channel: the part of its R that they make */
    filterd_range *ranges;       /* per field, or NULL if none has one */
    model_alarm *alarms;
    model_adapted *adapted;
    size_t *column_at;      /* per column of the spec's own_params: its place in a stream's path */
    bool follows_states;    /* a feature does */
    bool timed_alarms;      /* one has `for` */
    bool reads_innovations; /* a feature does, or `adapt` beside a gate */
    model_feature *features;
    size_t lags;
    size_t tick_limit; /* for `lag` and `late`; info.history may be more, for smoothing alone */

    reference_system system;
    model_stage stages[STAGES];
    model_terms terms;
    size_t particles; /* of the options */
    bool constant_prior, diffuse_prior;
    belief prior; /* if constant */

    filter *filters[FILTERD_ENGINES];
    uint32_t flags; /* of every estimate */
};

/* All of filterd_model_new but for the reference filter. */
filterd_model *model_compile(const filterd_spec *spec, const filterd_model_options *options,
                             filterd_error *error);

/* The states that the terms among `count` coefficients from `first` on read: bit i is state i. */
uint64_t terms_states_read(const filterd_model *model, size_t first, size_t count);

/* Both a gate and a reading's `tails` set outliers aside, and so must notice a lasting shift. */
static inline bool counts_strikes(const filterd_model *model)
{
    return model->info.spec->gate.line || model->info.spec->samples.tails.text;
}

/* The engine whose states a formula reads as `x`, or with `learned` as `filterformer.x`. The
 * variational model's states are its own, and not those that `state` names. Where the Filterformer
 * has not run, as before it is trained, the reference stands in. */
static inline const filterd_engine_layout *states_in(const filterd_model_info *info,
                                                     const filterd_estimate *estimate, bool learned)
{
    learned = learned && estimate->engines >> FILTERD_FILTERFORMER & 1;
    return &info->layout
                .engine[info->has_reference && !learned ? FILTERD_REFERENCE : FILTERD_FILTERFORMER];
}

/* Whether a coefficient, the prior or `tails` reads the variable. */
bool equations_read(const filterd_model *model, size_t slot);
