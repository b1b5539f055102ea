/* Channels and gaps to train on or to score, in the user's units. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/base/error.h"
#include "core/variational/model.h"

/* Starts as {.channels = m}. Sequences lie end to end. */
typedef struct {
    size_t channels, count, room;
    double *gaps;   /* seconds since the tick before; infinite where a sequence starts */
    double *values; /* count x channels; NaN is missing */
} variational_recording;

void variational_recording_add(variational_recording *recording, double gap, const double *values);
void variational_recording_free(variational_recording *recording);

/* Ticks first to first + count, borrowed. Whoever reads it takes its first tick as a start. */
variational_recording variational_recording_slice(const variational_recording *recording,
                                                  size_t first, size_t count);

/* A copy without spikes: values so far outside the bulk of their channel that a Gaussian model
 * would spend itself on them. They become missing, and are counted. */
variational_recording variational_recording_despike(const variational_recording *recording,
                                                    size_t *spikes);

/* Every channel must have a value. steps receives, per channel, the standardised RMS change from
 * one value to the next. */
void variational_recording_measure(const variational_recording *recording, variational_units *units,
                                   double *steps);
