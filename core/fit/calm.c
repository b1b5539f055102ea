#include "core/fit/calm.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/fit/column.h"
#include "core/fit/fit.h"
#include "core/learn/quantile.h"

#define USUAL_GAP 0.75 /* quantile of the gaps: neither a burst's nor a night's */
#define EXTREME 0.995  /* quantile of a mean's size, which passes over what follows a gap */
#define MARGIN 2.5 /* from that to the limit, since a recording shows only some of what is calm */
#define STEADY 0.3 /* of a steady channel's variance, at most, is left in its fading mean */

typedef struct {
    double variance, extreme;
} fading_size;

/* Of the fading mean of values[i] - centre, as the engine's features compute it: over
 * the time tau or, if that is 0, over a number of readings. */
static fading_size fade(const filterd_series *readings, const double *values, double centre,
                        double tau, double *work)
{
    double mean = 0, variance = 0;
    for (size_t i = 0; i < readings->count; i++) {
        double gap = i ? (double)((uint64_t)readings->t[i] - (uint64_t)readings->t[i - 1]) : 0;
        if (!isnan(values[i]))
            mean += (tau ? -expm1(-gap / tau) : 1.0 / CALM_TICKS) * (values[i] - centre - mean);
        variance += mean * mean / (double)readings->count;
        work[i] = fabs(mean);
    }
    return (fading_size){variance, learn_quantile(work, readings->count, EXTREME)};
}

calm_alarm calm_learn(const filterd_series *readings, const double *innovations, bool may_be_steady)
{
    if (readings->count < CALM_LEAST_READINGS)
        return (calm_alarm){0};
    double *work = memory_new(readings->count, sizeof *work);
    size_t gaps = 0;
    for (size_t i = 1; i < readings->count; i++)
        if (readings->t[i] != readings->t[i - 1])
            work[gaps++] = (double)((uint64_t)readings->t[i] - (uint64_t)readings->t[i - 1]);
    double tau = fit_round(fmin(CALM_TICKS * learn_quantile(work, gaps, USUAL_GAP), 1e18), 2);
    column_summary column = column_summarise(readings, 1, 0);
    fading_size size = fade(readings, readings->values, column.mean, tau, work);
    bool steady = may_be_steady && size.variance < STEADY * column.variance;
    if (!steady)
        size = fade(readings, innovations, 0, 0, work);
    free(work);

    /* A short recording may be quieter by luck than independent readings would be. */
    double by_chance = 2 * sqrt((steady ? column.variance : 1) / (2 * CALM_TICKS));
    double limit = fit_round(MARGIN * fmax(size.extreme, by_chance), 2);
    int digits = 4 + (int)fmin(fmax(log10(fabs(column.mean) / limit), 0), 13);
    return (calm_alarm){(int64_t)tau, steady, fit_round(column.mean, digits), limit};
}
