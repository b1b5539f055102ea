/* The model's `filterformer` section. */
#pragma once

#include "core/learn/settings.h"

#define FF_MAX_TIMES 256
#define FF_MAX_REFERENCES 256
#define FF_MAX_WIDTH 1024

enum {
    FF_AUTOMATIC,
    FF_YES,
    FF_NO
};

enum {
    FF_ANY_PRECISION,
    FF_FLOAT32
};

/* 0 leaves the choice to the trainer. Times are in the model's unit. */
typedef struct {
    double window, horizon;
    double dt; /* the usual gap between ticks */
    size_t snapshots, references, scores, encoding, atoms;
    setting_list hidden;
    size_t activation; /* one more than an nn_activation */
    size_t level;      /* whether the network reads the channels' levels */
    size_t guide;      /* whether it corrects a guide */
    size_t precision;  /* of the MLP's products when serving */
    size_t steps, batch, examples;
    double rate;
} ff_settings;

bool ff_settings_read(const filterd_spec *spec, ff_settings *out, filterd_error *error);
