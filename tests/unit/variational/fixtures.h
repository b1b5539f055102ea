/* Models and recordings for the variational engine's tests. */
#pragma once

#include "core/base/rng.h"
#include "core/variational/recording.h"

/* x' = 0.95 Rot(0.3) x + N(0, 0.09 I), y = [1 0; 0.5 1] x + (3, -2) + N(0, 0.25 I), a tick a
 * second, from N(0, I). This is that system exactly, though with networks whose outputs are zero.
 */
variational_model *fixture_rotation(void);

/* Drawn from it, with each value missing by the given chance. */
variational_recording fixture_rotation_ticks(size_t count, double missing, uint64_t seed);

/* A starting model for two channels, with every weight disturbed so that none is idle. */
variational_model *fixture_random_model(size_t states, size_t hidden,
                                        variational_posterior posterior);
