#include "core/simulate/invert.h"

#include <float.h>
#include <math.h>

enum {
    MAX_STEPS = 200,
    MAX_HALVINGS = 60
};

#define SLOPE_STEP 1e-7 /* about the root of a rounding */
#define CLOSE_ENOUGH 1e-9

static double miss_at(const formula *channel, const double *variables, double *field, double x,
                      double wanted)
{
    *field = x;
    return formula_value(channel, variables) - wanted;
}

/* Newton's method, with steps halved until they help, so that it stays inside log's domain. */
bool invert_formula(const formula *channel, const double *variables, double *field, double wanted)
{
    if (channel->plain) {
        *field = wanted;
        return true;
    }
    double x = *field, miss = miss_at(channel, variables, field, x, wanted), slope = 0;
    for (int i = 0; i < MAX_STEPS && miss != 0; i++) {
        double h = SLOPE_STEP * (x != 0 ? x : 1);
        slope = (miss_at(channel, variables, field, x + h, wanted) - miss) / h;
        double step = -miss / slope, next = NAN;
        for (int k = 0; k < MAX_HALVINGS && fabs(step) > DBL_EPSILON * fabs(x); k++, step /= 2) {
            next = miss_at(channel, variables, field, x + step, wanted);
            if (fabs(next) < fabs(miss))
                break;
        }
        if (!(fabs(next) < fabs(miss)))
            break;
        x += step;
        miss = next;
    }
    *field = x;
    return fabs(miss) <= CLOSE_ENOUGH * (fabs(wanted) + fabs(slope * x)) && isfinite(miss);
}
