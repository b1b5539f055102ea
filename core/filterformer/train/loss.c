#include "core/filterformer/train/loss.h"

#include <math.h>
#include <string.h>

#include "core/model/spec.h"

double loss_distance(size_t n, const double *mean, const float *cov, const float *target,
                     double *by_mean, double *by_cov)
{
    const float *wanted = target + n;
    double loss = 0;
    for (size_t i = 0; i < n; i++) {
        size_t ii = lower_index(i, i);
        double off = mean[i] - target[i], deviation = sqrt(cov[ii] + LEAST_VARIANCE);
        double spread = deviation - sqrt(fabsf(wanted[ii]) + LEAST_VARIANCE);
        loss += off * off + spread * spread;
        by_mean[i] = 2 * off;
        by_cov[ii] = spread / deviation;
        for (size_t j = 0; j < i; j++) {
            size_t ij = lower_index(i, j);
            double apart = (double)cov[ij] - wanted[ij];
            double slope = apart / (wanted[ii] + wanted[lower_index(j, j)] + LEAST_VARIANCE);
            loss += slope * apart;
            by_cov[ij] = 2 * slope;
        }
    }
    return loss;
}

/* The inverse of the Cholesky factor of the chosen rows and columns, and its log determinant. */
static double inverse_factor(size_t k, const size_t *chosen, const float *cov, double *factor,
                             double *inverse)
{
    double log_root = 0;
    for (size_t i = 0; i < k; i++) {
        for (size_t j = 0; j <= i; j++) {
            double sum = cov[lower_index(chosen[i], chosen[j])];
            for (size_t p = 0; p < j; p++)
                sum -= factor[i * k + p] * factor[j * k + p];
            factor[i * k + j] = j < i ? sum / factor[j * k + j] : sqrt(fmax(sum, LEAST_VARIANCE));
        }
        log_root += log(factor[i * k + i]);
        for (size_t j = 0; j <= i; j++) {
            double sum = i == j;
            for (size_t p = j; p < i; p++)
                sum -= factor[i * k + p] * inverse[p * k + j];
            inverse[i * k + j] = sum / factor[i * k + i];
        }
    }
    return log_root;
}

double loss_labels(size_t n, const double *mean, const float *cov, const float *labels,
                   double *by_mean, double *by_cov, double *work)
{
    size_t chosen[FILTERD_MAX_STATES], k = 0;
    for (size_t i = 0; i < n; i++)
        if (!isnan(labels[i]))
            chosen[k++] = i;
    memset(by_mean, 0, n * sizeof *by_mean);
    memset(by_cov, 0, lower_index(n, 0) * sizeof *by_cov);
    double *inverse = work + k * k, loss = inverse_factor(k, chosen, cov, work, inverse);

    /* With e the error and P the precision, the derivatives are P e and (P - P e e' P) / 2. */
    for (size_t i = 0; i < k; i++) {
        double white = 0;
        for (size_t j = 0; j <= i; j++)
            white += inverse[i * k + j] * (mean[chosen[j]] - labels[chosen[j]]);
        loss += white * white / 2;
        for (size_t j = 0; j <= i; j++)
            by_mean[chosen[j]] += inverse[i * k + j] * white;
    }
    for (size_t i = 0; i < k; i++)
        for (size_t j = 0; j <= i; j++) {
            double slope = -by_mean[chosen[i]] * by_mean[chosen[j]];
            for (size_t p = i; p < k; p++)
                slope += inverse[p * k + i] * inverse[p * k + j];
            by_cov[lower_index(chosen[i], chosen[j])] = i == j ? slope / 2 : slope;
        }
    return loss;
}
