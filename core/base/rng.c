#include "core/base/rng.h"

#include <math.h>

uint64_t rng_bits(rng *random)
{
    uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

rng rng_new(uint64_t seed, uint64_t branch)
{
    rng random = {seed};
    random.state = rng_bits(&random) + branch;
    random.state = rng_bits(&random);
    return random;
}

double rng_uniform(rng *random)
{
    return ((double)(rng_bits(random) >> 12) + 0.5) * 0x1p-52;
}

double rng_exponential(rng *random)
{
    return -log(rng_uniform(random));
}

/* Marsaglia's polar method. */
double rng_normal(rng *random)
{
    for (;;) {
        double u = 2 * rng_uniform(random) - 1;
        double v = 2 * rng_uniform(random) - 1;
        double s = u * u + v * v;
        if (s < 1)
            return u * sqrt(-2 * log(s) / s);
    }
}

size_t rng_below(rng *random, size_t size)
{
    return (size_t)(rng_uniform(random) * (double)size);
}
