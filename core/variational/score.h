/* How well a model explains a recording, in nats a tick and the user's units. Lower is better. */
#pragma once

#include <stdint.h>

#include "core/variational/recording.h"

/* The mean of -loglik as it is served, over the ticks from `first` on that read a channel; the
 * earlier ones only lead in. NaN if there are none. No tick counts for more than `cap` nats above
 * the density of one standard deviation, so that a few wild ones need not decide a comparison. */
double variational_predictive_loss(const variational_model *model,
                                   const variational_recording *recording, size_t first,
                                   double cap);

typedef struct {
    double loss;  /* minus the ELBO: an upper bound on -log p(y) */
    double error; /* its standard error from the draws */
} variational_bound;

/* Averages draws >= 2 paths through each sequence. */
variational_bound variational_elbo(const variational_model *model,
                                   const variational_recording *recording, size_t draws,
                                   uint64_t seed);
