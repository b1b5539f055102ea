/* A checked and compiled model. It never changes, so threads share it. */
#pragma once

#include "core/base/error.h"
#include "core/model/estimate.h"
#include "core/model/spec.h"

#define FILTERD_HASH_SIZE 13 /* twelve hex digits and a NUL */

typedef struct filterd_model filterd_model;

/* Zero means "as the spec says" in every member. */
typedef struct {
    const double *params; /* a value for each of the spec's parameters */
    size_t history;       /* SIZE_MAX keeps every tick, to smooth a whole recording */
    const char *hash;     /* what estimates give as `model` */
    size_t particles;     /* a particle filter of so many takes the reference's place, offline */
} filterd_model_options;

typedef struct {
    const filterd_spec *spec;
    char hash[FILTERD_HASH_SIZE];
    uint64_t system_hash; /* of all that shapes the reference's answers, and not of the spelling */

    size_t fields, channels, states, features, outputs, alarms; /* as the spec lists them */
    const char *const *channel_names;
    const double *params; /* the values in force */
    filterd_layout layout;
    size_t history;

    bool has_reference;
    bool exact;       /* it has one, and neither `angles` nor any of the next two */
    bool nonlinear;   /* a mean is curved in the state, or a noise reads it */
    bool heavy_tails; /* a noise has `tails` */
    /* Per channel and per state: an angle's period, or 0. Estimates show such a state from 0 up to
     * its period, while the simulator's true one keeps its count of turns. */
    const double *channel_periods, *state_periods;

    bool constant;             /* no coefficient reads the path, an input, time or own parameters */
    bool reads_time;           /* a coefficient reads t */
    bool reads_clock;          /* a coefficient reads clock */
    const bool *reads_input;   /* per field: a coefficient or the prior reads it as an input */
    const bool *reads_channel; /* per channel: a coefficient or the prior reads its level */
    const bool *reads_feature; /* per feature: likewise */
    const bool *observes_field; /* per field: a channel is computed from it */

    const char *warning; /* about weights that are stale or left out; or NULL */

    /* A stream's own parameters, as indices of the spec's: those that adapt or name a
     * `resolution`, and the columns of its own_params. */
    size_t own_count;
    const size_t *own_param;
    size_t adapted; /* how many of them adapt */

    /* How many of an estimate's values are sent and stored: up to the last output. The rest of
     * layout.size are the variables that deviation.h needs to evaluate the outputs again. */
    size_t width;
} filterd_model_info;

/* Retains the spec; options may be NULL. On failure NULL, and the error has a line but no file. */
filterd_model *filterd_model_new(const filterd_spec *spec, const filterd_model_options *options,
                                 filterd_error *error);

/* Thread-safe. Engines and streams hold a reference of their own. */
const filterd_model *filterd_model_retain(const filterd_model *model);
void filterd_model_release(const filterd_model *model);

/* Lives as long as the model. */
const filterd_model_info *filterd_model_describe(const filterd_model *model);
