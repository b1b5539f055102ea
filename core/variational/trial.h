/* One run of the optimiser on one shape of model. */
#pragma once

#include <stdint.h>

#include "core/variational/recording.h"

/* What all trials on a recording share. */
typedef struct {
    variational_units units;
    double steps[FILTERD_MAX_CHANNELS]; /* each channel's RMS step */
    variational_recording series;       /* to learn from; see series.h */
    variational_recording held_out;     /* may be empty */
    size_t lead_in;                     /* its first ticks, which are not scored */
    size_t window;
    uint64_t seed;
} trial_data;

typedef struct {
    variational_shape shape;
    size_t steps;
    double rate;
    const char *stage; /* names it in progress reports */
} trial_plan;

typedef struct {
    variational_model *model; /* the best that was seen; the caller frees it */
    double loss;              /* its capped held-out score; NaN if nothing is held out */
    size_t best_step, steps;  /* when it was seen, and when the run ended */
} trial_result;

trial_result trial_run(const trial_data *data, const trial_plan *plan);
