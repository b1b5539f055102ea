/* What a model adds to its linear Gaussian system: formulas that read the state, and heavy tails.
 */
#pragma once

#include "core/model/formula.h"

/* The fewest degrees of freedom. With fewer, a state's noise would have no variance. */
#define TERMS_LEAST_MOVE_TAILS 2
#define TERMS_LEAST_READ_TAILS 1

/* The most states that one noise may read, and numbers, names and operators in all terms. */
#define TERMS_MAX_NOISE_STATES 16
#define TERMS_MAX_STEPS 20000

/* An entry of c, G, h0 or R that reads the state. The system's own value for it is 0. */
typedef struct {
    size_t coefficient;
    formula formula;
} model_term;

typedef struct {
    model_term *items;
    size_t count;
    formula move_tails, read_tails; /* degrees of freedom; a constant 0 for a normal law */
} model_terms;
