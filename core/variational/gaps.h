/* How the time between two ticks becomes steps of the model, in training and serving alike. */
#pragma once

#include <math.h>
#include <stddef.h>

/* In typical gaps. */
#define VARIATIONAL_LEAST_GAP 1e-3   /* equal times count as this: a transition needs a density */
#define VARIATIONAL_LONGEST_STEP 1.8 /* Euler's step is trusted no further */
#define VARIATIONAL_LONGEST_GAP 1024 /* bounds a tick's cost; past it the state is forgotten */

typedef struct {
    size_t count; /* 0: start again from the prior */
    double gap;   /* of each */
} variational_steps;

static inline variational_steps variational_split(double gap)
{
    if (!(gap <= VARIATIONAL_LONGEST_GAP))
        return (variational_steps){0, 1};
    double count = gap < VARIATIONAL_LONGEST_STEP ? 1 : round(gap);
    return (variational_steps){(size_t)count, fmax(gap / count, VARIATIONAL_LEAST_GAP)};
}
