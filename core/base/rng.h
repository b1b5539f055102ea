/* Seeded random numbers (SplitMix64): a seed gives the same draws on every run. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} rng;

/* Sequences with another seed or another branch are independent. */
rng rng_new(uint64_t seed, uint64_t branch);

uint64_t rng_bits(rng *random);
double rng_uniform(rng *random);            /* in (0, 1) */
double rng_normal(rng *random);             /* N(0, 1) */
double rng_exponential(rng *random);        /* mean 1 */
size_t rng_below(rng *random, size_t size); /* in [0, size) */
