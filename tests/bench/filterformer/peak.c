/* Compiled for this very processor. */
#include "tests/bench/filterformer/peers.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define CHAINS 12 /* more than latency times ports */

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));

double peak_run(double products)
{
    static volatile float unknown = 0.5F;
    vec sums[CHAINS], factor = unknown - (vec){0}, term = unknown - (vec){0};
#pragma GCC unroll 12
    for (int c = 0; c < CHAINS; c++)
        sums[c] = unknown - (vec){0};
    size_t rounds = (size_t)(products / (CHAINS * LANES));
    for (size_t i = 0; i < rounds; i++) {
#pragma GCC unroll 12
        for (int c = 0; c < CHAINS; c++)
            sums[c] = sums[c] * factor + term;
    }
#pragma GCC unroll 12
    for (int c = 0; c < CHAINS; c++)
        term += sums[c];
    for (int lane = 0; lane < LANES; lane++)
        unknown = term[lane] > 0 ? 0.5F : 0;
    return (double)rounds * CHAINS * LANES;
}
