/* A plain bootstrap particle filter: move every particle by the model, weigh it by the readings,
 * and resample. It is a yardstick for the other filters, and is never served. */
#pragma once

#include "core/nonlinear/sampler.h"

/* Particles are taken through the equations so many at a time. */
#define PARTICLES_AT_ONCE 256

/* A stream's particles, which are equally likely. It is flat. */
typedef struct {
    rng random;
    uint64_t drawn;  /* 0 until there are particles */
    double states[]; /* states x count */
} particle_cloud;

typedef struct particle_filter particle_filter;

static inline size_t particle_cloud_size(size_t states, size_t count)
{
    return sizeof(particle_cloud) + states * count * sizeof(double);
}

particle_filter *particles_new(equations *eq, sampler *draws, size_t count, arena *pool);

/* Takes the tick that the equations are bound to, from one cloud to another. If there are no
 * particles yet, or the tick `starts`, they are drawn from the law. The law then gets
 * their weighted mean and covariance. Returns the cause of a failure. */
const char *particles_step(particle_filter *pf, const particle_cloud *from, bool starts, double dt,
                           const double *y, belief *law, particle_cloud *to, double *loglik);
