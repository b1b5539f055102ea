/* Adapted parameters that set how fast a state forgets. If it forgets nearly all between two ticks,
 * it passes for noise, and the gradient no longer says that a slower state would fit better. A
 * young stream must therefore be led out of there. */
#pragma once

#include "core/model/compiled.h"

typedef struct rates rates;

/* NULL if the model has no such parameter. */
rates *rates_new(const filterd_model *model, arena *pool);

/* Whether adapted parameter i is one. `self` may be NULL. */
bool rates_has(const rates *self, size_t i);

/* Before the block is committed, and for the given seats. Sets slower[i * FILTER_BLOCK + k] to 1 or
 * -1 where parameter i must rise or fall for seat k's state to outlast its gap, and else to 0. A
 * parameter with a bound on the fast side is left to that. */
void rates_check(rates *self, const filter_block *block, seat_set seats, double *slower);
