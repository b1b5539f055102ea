#include "core/nonlinear/tails.h"

#include <math.h>

#include "core/base/memory.h"

/* Keeps the product of two weights and a density far from underflow. */
#define LEAST_LOG_WEIGHT (-200)

/* The variance that stands for a t with about two degrees of freedom or fewer. */
#define MOST_VARIANCE 9

/* The trapezoid rule in log(scale), whose deviation is about sqrt(2 / freedom). In those units the
 * nodes widen, so that the last covers readings a million scales out. From one degree of freedom
 * on, the mixture's divergence from the t is below 0.004 nats, and from three on below 0.0001. */
static const double nodes[TAILS_COUNT] = {-1.1, 0.3, 1.9, 3.8, 6.4, 10.5, 18, 36};
static const double widths[TAILS_COUNT] = {1.4, 1.5, 1.75, 2.25, 3.35, 5.8, 12.75, 18};

void tails_set(tails *t, double freedom)
{
    if (t->count && t->freedom == freedom)
        return;
    *t = (tails){.weight = {1}, .scale = {1}, .count = 1, .freedom = freedom, .variance = 1};
    if (freedom == 0)
        return;
    double total = 0;
    for (size_t k = 0; k < TAILS_COUNT; k++) {
        double u = nodes[k] * sqrt(2 / freedom);
        t->scale[k] = exp(u);
        t->weight[k] = widths[k] * exp(fmax(-freedom / 2 * (u + expm1(-u)), LEAST_LOG_WEIGHT));
        total += t->weight[k];
    }
    for (size_t k = 0; k < TAILS_COUNT; k++)
        t->weight[k] /= total;
    t->count = TAILS_COUNT;
    t->variance = freedom / fmax(freedom - 2, freedom / MOST_VARIANCE);
}

/* Marsaglia and Tsang's method. */
static double draw_gamma(double shape, rng *random)
{
    if (shape < 1) {
        double larger = draw_gamma(shape + 1, random);
        return larger * pow(rng_uniform(random), 1 / shape);
    }
    for (double d = shape - 1. / 3;;) {
        double z = rng_normal(random), root = 1 + z / sqrt(9 * d), v = root * root * root;
        if (v > 0 && log(rng_uniform(random)) < z * z / 2 + d * (1 - v + log(v)))
            return d * v;
    }
}

double tails_draw_scale(const tails *t, rng *random)
{
    return t->freedom == 0 ? 1 : t->freedom / 2 / draw_gamma(t->freedom / 2, random);
}

/* A least-squares polynomial, which has z within 4e-5 of itself everywhere. */
double tails_chi_square(double surprise)
{
    static const double terms[] = {-90.5719895,  253.4251022,    -288.256422,
                                   177.8544878,  -65.39860987,   15.48745905,
                                   -1.951276698, -0.02142495769, 1.000025696};
    double x = 1 / sqrt(surprise + 3), sum = 0;
    for (size_t i = 0; i < COUNT_OF(terms); i++)
        sum = sum * x + terms[i];
    double z = surprise * x * sum;
    return z * z;
}
