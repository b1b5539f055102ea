/* A model file's `variational` section. */
#pragma once

#include <stdint.h>

#include "core/base/error.h"
#include "core/variational/model.h"

#define VARIATIONAL_AUTOMATIC SIZE_MAX /* left to the trainer */

typedef struct {
    size_t states, hidden; /* may be VARIATIONAL_AUTOMATIC */
    size_t posterior;      /* a variational_posterior */
    size_t steps;          /* of the optimiser, at most; may be VARIATIONAL_AUTOMATIC */
    size_t window;         /* in ticks */
    double rate;           /* 0: left to the trainer */
    double holdout;        /* the share of ticks, at the end, that are only scored */
} variational_settings;

/* With defaults for all that the spec leaves out. An error has a line but no file. */
bool variational_settings_read(const filterd_spec *spec, variational_settings *out,
                               filterd_error *error);
