/* Teaches a Filterformer the reference filter, or the labelled states of recordings. */
#pragma once

#include "core/base/tensors.h"
#include "core/fit/series.h"
#include "core/learn/progress.h"
#include "core/model/model.h"

typedef struct {
    const filterd_series *recordings; /* with labels, a value for each state follows the fields */
    size_t count;
    bool labels;
    uint64_t seed;
    double dt; /* these two, unless 0, replace the model's settings of the same names */
    size_t steps;
    const learn_progress *progress; /* may be NULL */
} filterformer_training;

typedef struct {
    bool horizon;
    double span, gap; /* in the model's time unit */
    bool gap_guessed; /* nothing said how far apart ticks are */
    size_t weights, examples, steps;
    double rounding; /* what 16-bit products change, in deviations; NaN if they were not tried */
    bool rounded;    /* they will be used */

    /* Held-out scores; NaN where they do not apply. */
    double simulated_error, recorded_error; /* mean W2 over the reference's deviation */
    double rmse, loglik, coverage;          /* against labels */
} filterformer_summary;

/* The weights, the same for the same arguments on one machine; or NULL. Any engines that the model
 * has are ignored. */
tensors *filterformer_train(const filterd_model *model, const filterformer_training *training,
                            filterformer_summary *summary, filterd_error *error);
