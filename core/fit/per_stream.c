/* Empirical Bayes. The parameters' offsets from their shared values (in their logarithms, if they
 * are bounded) have a Student's t prior, whose centre and scale matrix are estimated from the
 * streams by EM. So streams that are alike pool their evidence, those that differ only in their
 * size still share their ratios, and the heavy tails let an odd one go its own way. */
#include "core/fit/per_stream.h"

#include <lapacke.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/parallel.h"
#include "core/base/progress.h"
#include "core/fit/maximise.h"

#define DEGREES 4.0
#define FIRST_WIDTH 2.0 /* so wide that the first round only keeps variances from 0 */
#define USUAL_WIDTH 0.5 /* counts as one more stream, so that a few cannot make a width 0 */
#define MAX_ROUNDS 10   /* of fitting every stream; the prior is estimated between them */
#define SETTLED 0.02    /* standard errors that the values move in a round, on average */

typedef struct {
    const likelihood *data;
    const fit_result *shared;
    size_t n;          /* fitted parameters */
    double *centre;    /* n */
    double *precision; /* n x n: the inverse of the scale matrix, in its lower triangle */
    stream_fit *fits;
    double *moves; /* per stream: how far its values moved in this round, in standard errors */
    size_t round;
    atomic_size_t done;
} population;

/* The offsets of the fitted values, and their slopes. A shared value on its bound has no logarithm,
 * so the bound is moved away by the value's spread. A free parameter counts in the standard errors
 * of one stream. */
static void find_offsets(const population *p, const double *values, double *offsets, double *slopes)
{
    for (size_t a = 0; a < p->n; a++) {
        size_t i = p->shared->index[a];
        const filterd_param *param = &p->data->spec->params[i];
        double shared = p->shared->values[i], spread = p->shared->params[i].spread;
        double below = fmax(shared - param->min, spread), above = fmax(param->max - shared, spread);
        offsets[a] = slopes[a] = 0;
        if (isfinite(below)) {
            double room = values[i] - param->min + (below - (shared - param->min));
            offsets[a] += log(room / below);
            slopes[a] += 1 / room;
        }
        if (isfinite(above)) {
            double room = param->max - values[i] + (above - (param->max - shared));
            offsets[a] -= log(room / above);
            slopes[a] += 1 / room;
        }
        if (isinf(below) && isinf(above)) {
            slopes[a] = 1 / (spread * sqrt((double)p->data->count));
            offsets[a] = (values[i] - shared) * slopes[a];
        }
    }
}

/* The squared distance from the prior's centre, in its own scale. */
static double distance_of(const population *p, const double *offsets)
{
    double sum = 0;
    for (size_t a = 0; a < p->n; a++)
        for (size_t b = 0; b <= a; b++)
            sum += (a == b ? 1 : 2) * p->precision[a * p->n + b] * (offsets[a] - p->centre[a]) *
                   (offsets[b] - p->centre[b]);
    return sum;
}

static double log_prior(const void *context, const double *values)
{
    const population *p = context;
    double offsets[MAXIMISE_MAX_SIZE], slopes[MAXIMISE_MAX_SIZE];
    find_offsets(p, values, offsets, slopes);
    return -(DEGREES + (double)p->n) / 2 * log1p(distance_of(p, offsets) / DEGREES);
}

/* The offsets' mean and covariance, counting each stream's own uncertainty. As is usual for a t,
 * a stream that lies far out has less weight. */
static void estimate_prior(population *p, arena *pool)
{
    size_t n = p->n;
    double *mean = arena_alloc(pool, n, sizeof *mean),
           *scale = arena_alloc(pool, n * n, sizeof *scale);
    double offsets[MAXIMISE_MAX_SIZE], slopes[MAXIMISE_MAX_SIZE], total = 1;
    for (const stream_fit *fit = p->fits; fit < p->fits + p->data->count; fit++) {
        if (!fit->fitted)
            continue;
        find_offsets(p, fit->result.values, offsets, slopes);
        double weight = (DEGREES + (double)n) / (DEGREES + distance_of(p, offsets));
        total += weight;
        for (size_t a = 0; a < n; a++) {
            mean[a] += weight * offsets[a];
            for (size_t b = 0; b <= a; b++) {
                double doubt = fit->result.covariance[a * n + b] * slopes[a] * slopes[b];
                scale[a * n + b] += weight * (offsets[a] * offsets[b] + (isnan(doubt) ? 0 : doubt));
            }
        }
    }
    for (size_t a = 0; a < n; a++) {
        mean[a] /= total;
        scale[a * n + a] += USUAL_WIDTH * USUAL_WIDTH;
        for (size_t b = 0; b <= a; b++)
            scale[a * n + b] = scale[a * n + b] / total - mean[a] * mean[b];
    }
    if (LAPACKE_dpotrf(LAPACK_ROW_MAJOR, 'L', (int)n, scale, (int)n) == 0 &&
        LAPACKE_dpotri(LAPACK_ROW_MAJOR, 'L', (int)n, scale, (int)n) == 0) {
        p->centre = mean;
        p->precision = scale;
    }
}

static void fit_stream(void *context, size_t k)
{
    population *p = context;
    stream_fit *fit = &p->fits[k];
    double start[FILTERD_MAX_PARAMS];
    memcpy(start, p->round ? fit->result.values : p->shared->values,
           p->data->spec->param_count * sizeof *start);
    fit_options options = {.start = start,
                           .near = p->round > 0,
                           .again = p->round > 0,
                           .log_prior = log_prior,
                           .prior = p};
    if (!p->round || fit->fitted)
        fit->fitted = fit_model(&(likelihood){p->data->spec, &p->data->series[k], 1}, &options,
                                &fit->result, &fit->result.note);
    p->moves[k] = 0;
    for (const size_t *i = fit->result.index; fit->fitted && i < fit->result.index + p->n; i++)
        p->moves[k] =
            fmax(p->moves[k], fabs(fit->result.values[*i] - start[*i]) / fit->result.params[*i].se);
    p->done++;
    PROGRESS("round %zu, %zu of %zu streams", p->round + 1, (size_t)p->done, p->data->count);
}

stream_fit *fit_each_stream(const likelihood *data, const fit_result *shared, arena *pool)
{
    size_t n = shared->size;
    population p = {.data = data,
                    .shared = shared,
                    .n = n,
                    .centre = arena_alloc(pool, n, sizeof(double)),
                    .precision = arena_alloc(pool, n * n, sizeof(double)),
                    .fits = arena_alloc(pool, data->count, sizeof(stream_fit)),
                    .moves = arena_alloc(pool, data->count, sizeof(double))};
    for (size_t a = 0; a < n; a++)
        p.precision[a * n + a] = 1 / (FIRST_WIDTH * FIRST_WIDTH);
    for (size_t k = 0; k < data->count; k++)
        p.fits[k].result = fit_result_new(data->spec, pool);
    for (double moved = INFINITY; moved > SETTLED && p.round < MAX_ROUNDS; p.round++) {
        if (p.round)
            estimate_prior(&p, pool);
        p.done = 0;
        parallel_for(data->count, fit_stream, &p);
        moved = 0;
        for (size_t k = 0; k < data->count; k++)
            moved += p.moves[k] / (double)data->count;
    }
    /* The report compares each stream's fit with the shared values. */
    likelihood_runner *runner = likelihood_runner_new(data->spec, LIKELIHOOD_SCORES);
    for (size_t k = 0; k < data->count; k++) {
        likelihood_sum sum;
        likelihood_at(runner, &(likelihood){data->spec, &data->series[k], 1}, shared->values, 1,
                      &sum);
        p.fits[k].result.start_loglik = sum.loglik;
    }
    likelihood_runner_free(runner);
    return p.fits;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The row of a key that the table has. */
static double *row_of(const filterd_param_table *table, const char *key)
{
    const char **found = bsearch(&key, table->keys, table->rows, sizeof *found, compare_keys);
    return table->values + (size_t)(found - table->keys) * table->columns;
}

filterd_param_table fit_stream_table(const likelihood *data, const stream_fit *fits, arena *pool)
{
    const filterd_spec *spec = data->spec;
    const filterd_param_table *old = &spec->own_params;
    filterd_param_table table = {.param = arena_alloc(pool, spec->param_count, sizeof(size_t)),
                                 .keys =
                                     arena_alloc(pool, old->rows + data->count, sizeof(char *))};
    size_t *column_of = arena_alloc(pool, spec->param_count, sizeof *column_of), keys = 0;
    for (size_t i = 0; i < spec->param_count; i++) {
        bool wanted = spec->params[i].fit;
        for (size_t j = 0; j < old->columns; j++)
            wanted |= old->param[j] == i;
        if (wanted)
            table.param[column_of[i] = table.columns++] = i;
    }
    for (size_t k = 0; k < old->rows; k++)
        table.keys[keys++] = old->keys[k];
    for (size_t k = 0; k < data->count; k++)
        if (fits[k].fitted)
            table.keys[keys++] = data->series[k].key;
    qsort(table.keys, keys, sizeof *table.keys, compare_keys);
    for (size_t k = 0; k < keys; k++)
        if (!k || strcmp(table.keys[k], table.keys[k - 1]) != 0)
            table.keys[table.rows++] = table.keys[k];

    table.values = arena_alloc(pool, table.rows * table.columns, sizeof *table.values);
    for (size_t k = 0; k < table.rows * table.columns; k++)
        table.values[k] = NAN;
    for (size_t k = 0; k < old->rows * old->columns; k++)
        row_of(&table, old->keys[k / old->columns])[column_of[old->param[k % old->columns]]] =
            old->values[k];
    for (size_t k = 0; k < data->count; k++)
        for (size_t i = 0; fits[k].fitted && i < spec->param_count; i++)
            if (spec->params[i].fit)
                row_of(&table, data->series[k].key)[column_of[i]] = fits[k].result.values[i];
    return table;
}
