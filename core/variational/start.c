#include "core/variational/start.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"

#define DECAY 0.1     /* of each state, and its deviation, per step and unit of pace */
#define JITTER 0.05   /* breaks the symmetry between states that no channel reads */
#define FULL_PACE 0.3 /* a channel whose steps are this large has a pace of one */
#define RECURRENT_LOG_SD (-1.5)

/* The covariance, m x m, of the channels at one step with those at the next: what persists. */
static double *persistence(const variational_recording *series)
{
    size_t m = series->channels;
    double *cov = memory_new(m * m, sizeof *cov), *pairs = memory_new(m * m, sizeof *pairs);
    double last[FILTERD_MAX_CHANNELS] = {0};
    for (size_t t = 0; t < series->count; t++) {
        const double *y = series->values + t * m;
        for (size_t k = 0; k < m; k++)
            for (size_t l = 0; l < m && !isnan(y[k]); l++) {
                cov[k * m + l] += y[k] * last[l];
                cov[l * m + k] += y[k] * last[l];
                pairs[k * m + l]++;
                pairs[l * m + k]++;
            }
        for (size_t k = 0; k < m; k++)
            last[k] = isnan(y[k]) ? last[k] : y[k];
    }
    for (size_t i = 0; i < m * m; i++)
        cov[i] /= fmax(pairs[i], 1);
    free(pairs);
    return cov;
}

/* Orders channels so that each has the most persistence left, over its squared step, once those
 * before it are known: a pivoted Cholesky factorisation. Flat ones go last; returns how many are
 * not. */
static size_t rank_channels(const variational_model *model, const variational_recording *series,
                            const double *steps, size_t *order)
{
    size_t m = series->channels;
    double *cov = persistence(series);
    size_t moving = 0;
    for (size_t k = 0, end = m; k < m; k++)
        order[variational_is_flat(&model->units, k) ? --end : moving++] = k;
    for (size_t i = 0; i < moving; i++) {
        for (size_t j = i + 1; j < moving; j++) {
            size_t a = order[i], b = order[j];
            if (cov[b * m + b] / (steps[b] * steps[b]) > cov[a * m + a] / (steps[a] * steps[a])) {
                order[i] = b;
                order[j] = a;
            }
        }
        const double *pivot = cov + order[i] * m;
        for (size_t j = i + 1; j < m && pivot[order[i]] > 0; j++)
            for (size_t l = i + 1; l < m; l++)
                cov[order[j] * m + order[l]] -= pivot[order[j]] * pivot[order[l]] / pivot[order[i]];
    }
    free(cov);
    return moving;
}

static void scatter(double *weights, size_t count, double deviation, rng *random)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = deviation * rng_normal(random);
}

/* Hidden layers start random and their outputs at zero. So do the weights of the gap, the last
 * input of some: on a regular recording they never learn, and must not matter. */
static void start_hidden(variational_model *model, variational_net_kind kind, rng *random)
{
    const variational_net *net = &model->nets[kind];
    bool reads_gap =
        kind == VARIATIONAL_DRIFT || kind == VARIATIONAL_CELL || kind == VARIATIONAL_KERNEL;
    size_t inputs = net->inputs - reads_gap;
    scatter(model->weights + net->w1, (1 + inputs) * net->hidden, 1 / sqrt((double)inputs + 1),
            random);
}

/* The memory's first entries follow the channels, the marginal reads them, and the kernel is
 * halfway between them and the next state. */
static void start_recurrent(variational_model *model, const size_t *order, size_t moving,
                            rng *random)
{
    size_t d = model->shape.states, m = model->shape.channels, n = VARIATIONAL_MEMORY;
    const variational_net *cell = &model->nets[VARIATIONAL_CELL];
    for (size_t i = d; i < n; i++) {
        double *row = variational_row(model, VARIATIONAL_CELL, i);
        scatter(row + 1, n + m, 1 / sqrt((double)(n + m)), random);
        scatter(row + 1 + cell->inputs, cell->hidden, JITTER, random);
    }
    for (size_t i = 0; i < d; i++) {
        if (i < moving) {
            variational_row(model, VARIATIONAL_CELL, i)[1 + n + order[i]] = 1;
            variational_row(model, VARIATIONAL_CELL, n + i)[0] = 1;
            variational_row(model, VARIATIONAL_CELL, n + i)[1 + n + m + order[i]] = 2;
        }
        variational_row(model, VARIATIONAL_MARGINAL, i)[1 + i] = 1;
        variational_row(model, VARIATIONAL_KERNEL, i)[1 + i] = 0.5;
        variational_row(model, VARIATIONAL_KERNEL, i)[1 + n + i] = 0.5;
        size_t diagonal = d + variational_triangle(i) + i;
        double log_sd = RECURRENT_LOG_SD + log(model->pace[i]);
        variational_row(model, VARIATIONAL_MARGINAL, diagonal)[0] = log_sd;
        variational_row(model, VARIATIONAL_KERNEL, diagonal)[0] = log_sd;
    }
}

void variational_start(variational_model *model, const variational_recording *series,
                       const double *steps, rng *random)
{
    size_t d = model->shape.states, m = model->shape.channels, order[FILTERD_MAX_CHANNELS] = {0};
    size_t moving = rank_channels(model, series, steps, order);
    for (size_t k = 0; k < m; k++) {
        /* A channel without a state of its own is all noise at first. */
        double noise = k < d || k >= moving ? fmin(steps[order[k]] / M_SQRT2, 1) : 1;
        model->weights[model->lr + order[k]] = log(noise);
        if (k >= moving)
            continue;
        double *row = variational_row(model, VARIATIONAL_EMISSION, order[k]);
        scatter(row + 1, d, JITTER * noise, random);
        if (k < d)
            row[1 + k] = 1;
    }
    for (size_t i = 0; i < d; i++) {
        model->pace[i] = i < moving ? fmin(steps[order[i]] / FULL_PACE, 1) : 1;
        model->weights[model->lq + i] = log(DECAY * model->pace[i]);
        variational_row(model, VARIATIONAL_DRIFT, i)[1 + i] = -DECAY * model->pace[i];
        /* A state beyond the channels starts as the velocity of an earlier one. */
        if (moving && i >= moving)
            variational_row(model, VARIATIONAL_DRIFT, i - moving)[1 + i] = DECAY;
    }
    for (variational_net_kind kind = 0; kind < VARIATIONAL_NETS; kind++)
        if (model->nets[kind].outputs)
            start_hidden(model, kind, random);
    if (model->shape.posterior == VARIATIONAL_RECURRENT)
        start_recurrent(model, order, moving, random);
}
