/* Teaches a Filterformer an exact reference's laws, the simulated states of any other model, or the
 * labelled states of recordings. */
#pragma once

#include "core/base/tensors.h"
#include "core/fit/series.h"
#include "core/model/model.h"

typedef struct {
    const filterd_series *recordings; /* with labels, a value for each state follows the fields */
    size_t count;
    bool labels;
    uint64_t seed;
    double dt; /* these two, unless 0, replace the model's settings of the same names */
    size_t steps;
} filterformer_training;

/* Weights that are further from the exact filter than this many of its deviations fail. */
#define FILTERFORMER_MOST_ERROR 0.25

/* The mean W2 distance to the exact filter, over that filter's deviation. */
typedef struct {
    size_t ticks; /* 0 if there were none to score */
    double all;   /* of the states together, which the one in the largest units dominates */
    double worst; /* of any one state, in its own deviations */
    size_t worst_state;
} filterformer_error;

/* Against simulated states, where the reference is approximate. */
typedef struct {
    size_t ticks;
    double nats, reference_nats;         /* the mean negative log density of the true state */
    double coverage, reference_coverage; /* of the 95% intervals */
} filterformer_truth;

/* What a new recording can expect, from labels that the network which was scored never saw. */
typedef struct {
    size_t parts;       /* that were scored; 0 without labels */
    bool recordings;    /* the parts are made of whole recordings, and not of stretches */
    double independent; /* the errors are worth this many independent ones, for the worst state */
    double rmse;
    double coverage, least_coverage; /* of the 95% intervals: in all parts, and in the worst */
} filterformer_outlook;

typedef struct {
    bool horizon, guided;
    bool alone;       /* the network adds nothing to its guide, and is not run */
    double span, gap; /* in the model's time unit */
    bool gap_guessed; /* nothing said how far apart ticks are */
    size_t weights, examples, steps;
    double rounding; /* what 16-bit products change, in deviations; NaN if they were not tried */
    bool rounded;    /* they will be used */

    filterformer_error simulated, recorded; /* on held-out ticks */
    filterformer_error guide; /* of a frozen guide alone, on the recordings if there are any */
    filterformer_truth truth;
    filterformer_outlook labels;
    bool passed;         /* the held-out check */
    filterd_error fault; /* why not */
} filterformer_summary;

/* The weights, the same for the same arguments on one machine; or NULL. They must not be served
 * unless they have passed. Any engines that the model has are ignored. */
tensors *filterformer_train(const filterd_model *model, const filterformer_training *training,
                            filterformer_summary *summary, filterd_error *error);
