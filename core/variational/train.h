/* Learns a model and its posterior from observations alone. */
#pragma once

#include <stdint.h>

#include "core/variational/recording.h"
#include "core/variational/settings.h"

#define VARIATIONAL_LEAST_TICKS 64

/* The caller frees both models. */
typedef struct {
    variational_model *model;
    variational_model *linear; /* the best one without networks, to compare with */
    size_t trained, validated; /* ticks: the first, and the next, which chose the model */
    size_t spikes;             /* values that were left out */
    size_t best_step, steps;   /* the weights kept are from the first of these */
} variational_outcome;

/* The same recording, settings and seed give the same models. Fails if the recording is too short
 * or lacks a channel; the names are for that error. */
bool variational_train(const variational_recording *recording, const char *const *channel_names,
                       const variational_settings *settings, uint64_t seed,
                       variational_outcome *out, filterd_error *error);
