#include "core/filterformer/train/calibration.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/learn/quantile.h"

#define LAG_GROWTH 4 /* a lag stands for those up to a quarter longer */

static double mean_square(const calibration_error *errors, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += errors[i].z * errors[i].z;
    return sum / (double)count;
}

double calibration_independent(const calibration_error *errors, size_t count)
{
    double variance = mean_square(errors, count), total = (double)count;
    for (size_t lag = 1, width = 1; lag < count; lag += width) {
        double pairs = 0, product = 0;
        for (size_t i = lag; i < count; i++)
            if (errors[i].recording == errors[i - lag].recording) {
                pairs++;
                product += errors[i].z * errors[i - lag].z;
            }
        if (pairs == 0 || variance == 0)
            break;
        width = 1 + lag / LAG_GROWTH;
        total += 2 * (double)width * pairs * fmin(1, pow(product / pairs / variance, 2));
    }
    return fmax(1, (double)count * (double)count / total);
}

/* Student's 97.5% point over the normal's, within 7% at one degree of freedom and 1% from two on.
 */
static double student_ratio(double degrees)
{
    return exp((1.21 + 0.72 / degrees) / degrees);
}

/* The variance is only estimated, so a new error over its root follows Student's law. The part of
 * it that lies in the recordings' own offsets has one degree of freedom for each recording, however
 * small those that were seen happen to be. */
static double student_margin(const calibration_error *errors, size_t count)
{
    double between = 0, recordings = 0, degrees = calibration_independent(errors, count);
    for (size_t first = 0, end = 0; first < count; first = end, recordings++) {
        double sum = 0;
        while (end < count && errors[end].recording == errors[first].recording)
            sum += errors[end++].z;
        between += sum * sum / (double)(end - first);
    }
    double share = fmin(1, between / ((double)count * mean_square(errors, count)));
    double offsets = recordings > 1 ? fmin(degrees, recordings - 1) : degrees;
    return hypot(sqrt(1 - share) * student_ratio(degrees), sqrt(share) * student_ratio(offsets));
}

double calibration_factor(const calibration_error *errors, size_t count)
{
    double *sizes = memory_new(count, sizeof *sizes);
    for (size_t i = 0; i < count; i++)
        sizes[i] = fabs(errors[i].z);
    double reach = learn_quantile(sizes, count, 0.95) / CALIBRATION_95;
    free(sizes);
    return fmax(reach, sqrt(mean_square(errors, count))) * student_margin(errors, count);
}
