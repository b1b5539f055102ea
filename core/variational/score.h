/* How well a model explains a recording, in nats a tick and the user's units. Lower is better. */
#pragma once

#include <stdint.h>

#include "core/variational/recording.h"

/* Writes each tick's loglik as it is served: NaN where no channel is read. */
void variational_logliks(const variational_model *model, const variational_recording *recording,
                         double *out);

/* The mean of -loglik over the ticks from `first` on; NaN if none reads a channel. No tick counts
 * for more than `cap` nats in standardised units, so that a few wild ones decide no comparison. */
double variational_capped_loss(const variational_model *model,
                               const variational_recording *recording, size_t first, double cap);

typedef struct {
    double loss;  /* minus the ELBO: an upper bound on -log p(y) */
    double error; /* its standard error from the draws */
} variational_bound;

/* Averages draws >= 2 paths through each sequence. */
variational_bound variational_elbo(const variational_model *model,
                                   const variational_recording *recording, size_t draws,
                                   uint64_t seed);
