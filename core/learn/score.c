#include <lapacke.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/learn/moments.h"
#include "core/learn/quantile.h"
#include "core/learn/scoreboard.h"
#include "core/linalg/gaussian.h"

#define NORMAL_95 1.959963984540054
#define RIDGE 1e-10 /* keeps the baseline's equations solvable when a reading never changes */

/* A Gaussian for each tick. A stride of 0 gives all of them the same. */
typedef struct {
    const double *mean, *cov;
    size_t mean_stride, cov_stride;
} laws;

static laws engine_laws(const scoreboard *board, filterd_engine_kind kind)
{
    const filterd_engine_layout *at = &board->info->layout.engine[kind];
    return (laws){board->rows + at->mean, board->rows + at->cov, board->width, board->width};
}

static void score_distance(const scoreboard *board, laws given, engine_score *out)
{
    size_t n = board->info->states, count = 0;
    laws exact = engine_laws(board, FILTERD_REFERENCE);
    double *distances = memory_new(board->count + GAUSSIAN_W2_WORK(n), sizeof(double));
    running_moments distance = {0}, variance = {0};
    for (size_t i = 0; i < board->count; i++) {
        const double *cov = exact.cov + i * board->width;
        double w2 =
            gaussian_w2(n, given.mean + i * given.mean_stride, given.cov + i * given.cov_stride,
                        exact.mean + i * board->width, cov, distances + board->count);
        if (isnan(w2))
            continue;
        distances[count++] = w2;
        moments_add(&distance, w2);
        for (size_t s = 0; s < n; s++)
            moments_add(&variance, cov[s * n + s]);
    }
    out->distance.ticks = count;
    out->distance.mean = distance.mean;
    out->distance.p99 = learn_quantile(distances, count, 0.99);
    out->distance.worst = count ? distances[count - 1] : NAN;
    out->distance.deviation = sqrt(variance.mean * (double)n);
    free(distances);
}

/* Of k errors with this covariance; both are overwritten. NaN if it is singular. */
static double log_density(size_t k, double *errors, double *cov)
{
    if (LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'U', (int)k, cov, (int)k) != 0)
        return NAN;
    double density = 0;
    for (size_t i = 0; i < k; i++) {
        for (size_t j = 0; j < i; j++)
            errors[i] -= cov[i * k + j] * errors[j];
        errors[i] /= cov[i * k + i];
        density -= errors[i] * errors[i] / 2 + log(cov[i * k + i] * sqrt(2 * M_PI));
    }
    return density;
}

static void score_labels(const scoreboard *board, laws given, engine_score *out)
{
    size_t n = board->info->states, known[FILTERD_MAX_STATES];
    double errors[FILTERD_MAX_STATES], *part = memory_new(n * n, sizeof(double));
    running_moments square = {0}, covered = {0}, loglik = {0};
    for (size_t i = 0; i < board->count; i++) {
        const double *cov = given.cov + i * given.cov_stride;
        size_t k = 0;
        for (size_t s = 0; s < n; s++) {
            errors[k] = given.mean[i * given.mean_stride + s] -
                        scoreboard_row(board, i)[board->labels_at + s];
            if (!isfinite(errors[k]))
                continue;
            if (board->info->state_periods[s] > 0)
                errors[k] = remainder(errors[k], board->info->state_periods[s]);
            moments_add(&square, errors[k] * errors[k]);
            moments_add(&covered, fabs(errors[k]) <= NORMAL_95 * sqrt(cov[s * n + s]));
            known[k++] = s;
        }
        for (size_t j = 0; j < k * k; j++)
            part[j] = cov[known[j / k] * n + known[j % k]];
        if (k)
            moments_add(&loglik, log_density(k, errors, part));
        out->labels.ticks += k > 0;
    }
    out->labels.rmse = sqrt(square.mean);
    out->labels.loglik = moments_mean(&loglik);
    out->labels.coverage = covered.mean;
    free(part);
}

/* P(chi-square with k degrees of freedom > x), two degrees at a time. */
static double chi_square_tail(size_t k, double x)
{
    double tail = k % 2 ? erfc(sqrt(x / 2)) : 0;
    double term = exp(-x / 2) * (k % 2 ? sqrt(2 * x / M_PI) : 1);
    for (size_t degrees = k % 2; degrees < k; degrees += 2) {
        tail += term;
        term *= x / (double)(degrees + 2);
    }
    return tail;
}

/* A lone channel's innovation is taken in its own deviations, which nis then gives. */
static void autocorrelate(const scoreboard *board, const filterd_engine_layout *at, size_t channel,
                          double *out)
{
    double recent[SCORE_LAGS] = {0}, square = 0;
    memset(out, 0, SCORE_LAGS * sizeof *out);
    for (size_t i = 0; i < board->count; i++) {
        const double *row = scoreboard_row(board, i);
        double e = row[at->innovation + channel];
        if (i && board->ticks[i].stream != board->ticks[i - 1].stream)
            memset(recent, 0, sizeof recent);
        if (isnan(e) || isnan(row[at->nis]))
            continue;
        e = board->info->channels == 1 ? copysign(sqrt(row[at->nis]), e) : e;
        square += e * e;
        for (size_t lag = 0; lag < SCORE_LAGS; lag++)
            out[lag] += e * recent[lag];
        memmove(recent + 1, recent, (SCORE_LAGS - 1) * sizeof *recent);
        recent[0] = e;
    }
    for (size_t lag = 0; lag < SCORE_LAGS; lag++)
        out[lag] /= square;
}

static void score_readings(const scoreboard *board, const filterd_engine_layout *at,
                           engine_score *out)
{
    running_moments loglik = {0}, nis = {0}, covered = {0}, beyond_99 = {0}, beyond_999 = {0};
    for (size_t i = 0; i < board->count; i++) {
        const double *row = scoreboard_row(board, i);
        size_t k = 0;
        /* A gated reading has no innovation, yet counts in the tick's nis and loglik. */
        bool gated = board->ticks[i].flags & FILTERD_FLAG_OUTLIER &&
                     at == &board->info->layout.engine[FILTERD_REFERENCE];
        for (size_t j = 0; j < board->info->channels; j++)
            k += !isnan(row[gated ? j : at->innovation + j]);
        if (!k || isnan(row[at->nis]))
            continue;
        moments_add(&loglik, row[at->loglik]);
        moments_add(&nis, row[at->nis] / (double)k);
        double tail = chi_square_tail(k, row[at->nis]);
        moments_add(&covered, tail >= 0.05);
        moments_add(&beyond_99, !(tail >= 0.01));
        moments_add(&beyond_999, !(tail >= 0.001));
    }
    out->readings.ticks = (size_t)nis.count;
    out->readings.loglik = loglik.mean;
    out->readings.nis = nis.mean;
    out->readings.coverage = covered.mean;
    out->readings.beyond_99 = beyond_99.mean;
    out->readings.beyond_999 = beyond_999.mean;
    for (size_t j = 0; j < board->info->channels; j++)
        autocorrelate(board, at, j, out->readings.autocorrelation[j]);
}

void score_engine(const scoreboard *board, filterd_engine_kind kind, engine_score *out)
{
    const filterd_engine_layout *at = &board->info->layout.engine[kind];
    memset(out, 0, sizeof *out);
    if (at->w2)
        score_distance(board, engine_laws(board, kind), out);
    if (at->states && kind != FILTERD_VARIATIONAL) /* whose states are its own invention */
        score_labels(board, engine_laws(board, kind), out);
    if (at->nis)
        score_readings(board, at, out);
}

/* The newest reading, and each older one's difference from it; false if one is unknown. */
static bool regressors(const scoreboard *board, size_t tick, double *x)
{
    const double *readings = scoreboard_row(board, tick) + board->readings_at;
    size_t m = board->info->channels;
    bool known = true;
    for (size_t j = 0; j < board->readings * m; j++) {
        x[j] = readings[j] - (j < m ? 0 : readings[j % m]);
        known &= !isnan(x[j]);
    }
    return known;
}

/* Fits one column of the board, and writes its predictions `stride` apart. */
static void regress(const scoreboard *board, size_t column, double *out, size_t stride)
{
    size_t k = board->readings * board->info->channels, size = k + 1;
    double *x = memory_new((size + 2) * size, sizeof(double)), *mean = x + size,
           *sums = mean + size;
    double count = 0;
    for (size_t i = 0; i < board->count; i++) {
        x[k] = scoreboard_row(board, i)[column];
        if (!isfinite(x[k]) || !regressors(board, i, x))
            continue;
        count++;
        for (size_t a = 0; a < size; a++) {
            x[a] -= mean[a];
            mean[a] += x[a] / count;
            for (size_t b = 0; b <= a; b++)
                sums[a * size + b] += x[a] * x[b] * (1 - 1 / count);
        }
    }
    for (size_t a = 0; a < k; a++)
        sums[a * size + a] = sums[a * size + a] > 0 ? sums[a * size + a] * (1 + RIDGE) : 1;
    double *slopes = sums + k * size;
    bool solved = count > 0 && LAPACKE_dposv(LAPACK_COL_MAJOR, 'U', (int)k, 1, sums, (int)size,
                                             slopes, (int)size) == 0;
    for (size_t i = 0; i < board->count; i++) {
        double sum = solved && regressors(board, i, x) ? mean[k] : NAN;
        for (size_t a = 0; a < k; a++)
            sum += slopes[a] * (x[a] - mean[a]);
        out[i * stride] = sum;
    }
    free(x);
}

static void baseline_states(const scoreboard *board, engine_score *out)
{
    const filterd_layout *layout = &board->info->layout;
    const filterd_engine_layout *exact = &layout->engine[FILTERD_REFERENCE];
    size_t n = board->info->states;
    double *cov = memory_new((board->count + n) * n, sizeof(double)), *means = cov + n * n;
    laws fitted = {means, cov, n, 0};
    for (size_t s = 0; s < n; s++) {
        running_moments square = {0};
        regress(board, board->labels_at + s, means + s, n);
        for (size_t i = 0; i < board->count; i++)
            moments_add(&square,
                        pow(means[i * n + s] - scoreboard_row(board, i)[board->labels_at + s], 2));
        cov[s * n + s] = square.mean;
    }
    score_labels(board, fitted, out);

    if (layout->engine[FILTERD_FILTERFORMER].w2) {
        for (size_t s = 0; s < n; s++)
            regress(board, exact->mean + s, means + s, n);
        for (size_t j = 0; j < n * n; j++) {
            running_moments entry = {0};
            for (size_t i = 0; i < board->count; i++)
                moments_add(&entry, scoreboard_row(board, i)[exact->cov + j]);
            cov[j] = entry.mean;
        }
        score_distance(board, fitted, out);
    }
    free(cov);
}

static void baseline_readings(const scoreboard *board, engine_score *out)
{
    size_t m = board->info->channels;
    running_moments squares[FILTERD_MAX_CHANNELS] = {0};
    for (size_t i = 0; i < board->count; i++) {
        const double *row = scoreboard_row(board, i), *before = row + board->readings_at + m;
        bool predicted = false;
        for (size_t j = 0; j < m; j++) {
            moments_add(&squares[j], pow(row[j] - before[j], 2));
            predicted |= !isnan(row[j] - before[j]);
        }
        out->readings.ticks += predicted;
    }
    for (size_t j = 0; j < m; j++) {
        if (squares[j].count > 0)
            out->readings.loglik -= squares[j].count / (double)out->readings.ticks *
                                    (1 + log(2 * M_PI * squares[j].mean)) / 2;
        for (size_t lag = 0; lag < SCORE_LAGS; lag++)
            out->readings.autocorrelation[j][lag] = NAN;
    }
    out->readings.nis = out->readings.coverage = NAN;
    out->readings.beyond_99 = out->readings.beyond_999 = NAN;
}

void score_baseline(const scoreboard *board, engine_score *out)
{
    const filterd_engine_layout *engines = board->info->layout.engine;
    memset(out, 0, sizeof *out);
    if (engines[FILTERD_REFERENCE].states || engines[FILTERD_FILTERFORMER].states)
        baseline_states(board, out);
    if (engines[FILTERD_REFERENCE].states || engines[FILTERD_VARIATIONAL].states)
        baseline_readings(board, out);
}
