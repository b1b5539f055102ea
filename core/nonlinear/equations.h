/* A model's equations, set up to be evaluated at many points of the state:
 *
 *     X' = c(X) + F X + noise Q(X)      or      dX = (c(X) + F X) dt + G(X) dW
 *     y = h0(X) + H X + noise R(X)
 *
 * It is scratch for one thread. */
#pragma once

#include <math.h>

#include "core/model/compiled.h"
#include "core/model/pointwise.h"
#include "core/nonlinear/rules.h"
#include "core/nonlinear/tails.h"

typedef struct {
    size_t coefficient;
    size_t row, column;   /* in its block */
    const double *values; /* per point, after pointwise_run */
    const char *cause;
} equation_term;

/* The terms of the motion, or of one channel. With a full R, all channels are one equation. */
typedef struct {
    size_t first_row, rows;
    size_t offset, slope; /* c and F, or h0 and H, among the coefficients */
    size_t means, count;  /* the first terms are of the mean, and the others of the noise */
    equation_term *terms;
    pointwise *linked;
    bool bad_variables; /* a part that reads no state has no value at this tick */

    sigma_rule points;
    split_rule split; /* no nodes if the law is never split for it */
    double share;     /* of the variance that the nodes carry */
    bool noise_split; /* it is along what the noise reads; otherwise only where the mean curves */
} equation;

typedef struct {
    tails move_tails, read_tails;
    const filterd_model *model;
    const reference_system *sys;
    equation motion;
    equation **channels;
    bool constant_motion;       /* of the coefficients c, F and G */
    bool correlated;            /* R is not diagonal */
    const double *coefficients; /* of this tick, with 0 for each term */
    /* Per channel: the part of a diagonal R that is `resolution`'s, and so has no tails. */
    double rounding[FILTERD_MAX_CHANNELS];
    double *points; /* states x capacity: where terms are evaluated */
    size_t capacity;
    filter_block *block; /* while a tick is filtered: its block, and its seat there */
    size_t seat;
} equations;

/* As filter_may_spend, for so many products of numbers. If not, the tick's result is not used. */
static inline bool equations_may_spend(const equations *eq, size_t products)
{
    return !eq->block || filter_may_spend(eq->block, eq->seat, (double)products);
}

/* With room for at least so many points, and for the sigma points of a whole SIMD vector of laws.
 */
equations *equations_new(const filterd_model *model, size_t points, arena *pool);

/* Takes a tick's coefficients, which it keeps, and the variables that the motion and the readings
 * see. Those may be one array. */
void equations_bind(equations *eq, const double *coefficients, const double *moving,
                    const double *reading);

/* The nearest to 0 of x + k period. A period of 0 is none. */
static inline double equations_wrap(double x, double period)
{
    if (!(period > 0 && fabs(x) > period / 2))
        return x;
    /* Taking off one turn is exact, and many times faster. */
    return fabs(x) < 1.5 * period ? x - copysign(period, x) : remainder(x, period);
}
