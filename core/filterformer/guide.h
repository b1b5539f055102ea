/* The guide: the recursive filter whose Gaussian a guided Filterformer corrects. It is the model's
 * reference or, for an exact model, that filter with some coefficients frozen. The network's output
 * never reaches it, so a tick's correction depends on no other's. */
#pragma once

#include "core/base/tensors.h"
#include "core/model/learned.h"

#define FF_MAX_COEFFICIENTS 16

/* A varying coefficient that the network reads, as (value - centre) / spread or, if logarithmic,
 * as log(value / centre) / spread. A frozen guide has the centre in its place. */
typedef struct {
    size_t at; /* among the system's coefficients */
    double centre, spread;
    bool logarithmic, frozen;
} ff_coefficient;

/* How the network sees one state. These numbers are stored, in this order. */
typedef struct {
    double centre, spread; /* of the guide's mean, which is not read if the spread is 0 */
    double deviation;      /* the usual diagonal entry of the guide's factor */
    double error;          /* the root of the guide's mean squared error */
    double point;          /* at which coefficients that read the state are evaluated */
} ff_guide_state;

typedef struct {
    const filterd_model *model; /* borrowed */
    size_t states, channels;
    ff_guide_state *of_state;
    double *innovation; /* per channel: its usual size */
    size_t coefficient_count;
    ff_coefficient coefficients[FF_MAX_COEFFICIENTS];

    bool gets_lost; /* so the network has a second half of states, in units of their `error` */
    bool alone;     /* the network adds nothing, and is not run */

    filterd_model *frozen; /* owned; NULL if nothing is frozen */
    size_t state_bytes;
} ff_guide;

/* From the pool, with no coefficients and all its numbers zero. */
ff_guide *ff_guide_new(const filterd_model *model, arena *pool);
void ff_guide_free(ff_guide *guide);

/* Lists the coefficients that matter to the network. In an exact model those are the ones to
 * freeze: they read a channel or a feature, and move the covariance. In any other they read time or
 * the path. */
void ff_guide_list_coefficients(ff_guide *guide);

/* Must follow any change to the coefficients. False if the model has no formula for one. */
bool ff_guide_plan(ff_guide *guide);

/* Its tensors:
 *     guide.kind          2: gets_lost, alone
 *     guide.states        n x 5: an ff_guide_state each
 *     guide.innovations   channels
 *     guide.coefficients  any x 5: an ff_coefficient each, `at` counting as in core/model/system.h
 * Import gives a planned guide from the pool; or NULL, with *foreign set if the model has no such
 * guide, and otherwise with an error. */
void ff_guide_export(const ff_guide *guide, tensors *set);
ff_guide *ff_guide_import(const tensors *set, const filterd_model *model, arena *pool,
                          bool *foreign, filterd_error *error);

/* Scratch for one thread. */
typedef struct ff_guide_work ff_guide_work;
ff_guide_work *ff_guide_work_new(const ff_guide *guide);
void ff_guide_work_free(ff_guide_work *work);

/* Valid until the work's next step. */
typedef struct {
    const double *law;          /* laid out as learned_view's `reference` */
    const double *coefficients; /* their live values; NaN at a stream's first tick */
    bool exact;                 /* a frozen guide has just taken over the reference's law */
} ff_guide_tick;

/* The state has state_bytes, and is all zeros at a stream's first tick. */
ff_guide_tick ff_guide_step(ff_guide_work *work, void *state, const learned_view *view);
