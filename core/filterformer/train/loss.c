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

static size_t symmetric_index(size_t i, size_t j)
{
    return i > j ? lower_index(i, j) : lower_index(j, i);
}

double loss_lost(size_t n, const double *mean, const float *cov, const float *target,
                 double *by_mean, double *by_cov, double *work)
{
    size_t wide = 2 * n;
    double *W = work + LOSS_LABELS_WORK(n), *half = W + n * wide, *by_mapped = half + n * wide;
    double mapped_mean[FILTERD_MAX_STATES / 2] = {0}, by_mapped_mean[FILTERD_MAX_STATES / 2];
    float mapped[FILTERD_MAX_STATES / 2 * (FILTERD_MAX_STATES / 2 + 1) / 2];
    mapped[0] = 0;
    for (size_t i = 0; i < n; i++) {
        double *w = W + i * wide;
        mapped_mean[i] = 0;
        for (size_t k = 0; k < wide; k++) {
            w[k] = k <= i ? target[n + lower_index(i, k)] : (double)(k == n + i);
            mapped_mean[i] += w[k] * mean[k];
        }
        for (size_t k = 0; k < wide; k++) {
            half[k] = cov[symmetric_index(k, n + i)];
            for (size_t l = 0; l <= i; l++)
                half[k] += w[l] * cov[symmetric_index(k, l)];
        }
        for (size_t j = 0; j <= i; j++) {
            double sum = half[n + j];
            for (size_t k = 0; k <= j; k++)
                sum += half[k] * W[j * wide + k];
            mapped[lower_index(i, j)] = (float)sum;
        }
    }
    double loss = loss_labels(n, mapped_mean, mapped, target, by_mapped_mean, by_mapped, work);

    /* With G the derivative as a symmetric matrix, that in the network's covariance is W' G W. An
     * entry of a lower triangle stands for two of the matrix. */
    for (size_t k = 0; k < wide; k++) {
        by_mean[k] = 0;
        for (size_t i = 0; i < n; i++) {
            by_mean[k] += W[i * wide + k] * by_mapped_mean[i];
            half[i] = 0;
            for (size_t j = 0; j < n; j++)
                half[i] += by_mapped[symmetric_index(i, j)] * (i == j ? 1 : 0.5) * W[j * wide + k];
        }
        for (size_t l = 0; l <= k; l++) {
            double sum = 0;
            for (size_t i = 0; i < n; i++)
                sum += half[i] * W[i * wide + l];
            by_cov[lower_index(k, l)] = l == k ? sum : 2 * sum;
        }
    }
    return loss;
}
