#include "core/filterformer/train/descent.h"

#include <math.h>
#include <string.h>

#include "core/filterformer/train/backward.h"
#include "core/filterformer/train/loss.h"
#include "core/filterformer/train/start.h"
#include "core/learn/adam.h"
#include "core/learn/moments.h"
#include "core/learn/soap.h"
#include "core/linalg/gaussian.h"

#define USUAL_BATCH 256
#define USUAL_RATE 3e-3
#define BUDGET 2.0e11 /* multiply-adds of all forward passes: larger networks take fewer steps */
#define FEWEST_STEPS 1000
#define MOST_STEPS 60000
#define WARMUP 100
#define LABEL_PASSES 12 /* over the labels; more would learn their noise */
#define LABEL_DECAY 0.1
#define CHECKS 40   /* of the held-out labels, in a whole training */
#define PATIENCE 12 /* checks without a new best, after which it stops */
#define LOSS_MEMORY 0.99
#define SPIKE 3 /* a gradient is cut to this many times the usual norm */
#define NORMAL_95 1.959963984540054

typedef struct {
    const ff_weights *weights;
    ff_network *net;
    bool labels;
    size_t batch;
    ff_pass *pass;
    ff_backward *back;
    soap *optimisers[FF_MAX_LAYERS];
    float *rows, *gradient;
    const float **targets;
    double mean[FILTERD_MAX_STATES], by_mean[FILTERD_MAX_STATES], *by_cov, *work;
    double usual_loss, usual_norm;
    arena *pool;
} descent;

static void descent_open(descent *d, const course *c, const ff_weights *weights)
{
    ff_network *net = weights->net;
    size_t n = net->shape.states, batch = c->settings.batch ? c->settings.batch : USUAL_BATCH;
    *d = (descent){.weights = weights, .net = net, .labels = c->labels, .batch = batch};
    d->pool = arena_new();
    d->pass = ff_pass_new(net, batch, true);
    d->back = ff_backward_new(net, batch);
    for (size_t i = 0; i < net->layer_count; i++)
        if (i != FF_SKIP)
            d->optimisers[i] =
                soap_new(net->layers[i].in + net->layers[i].biased, net->layers[i].out);
    d->rows = arena_alloc(d->pool, batch * net->stride, sizeof(float));
    d->gradient = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    d->targets = arena_alloc(d->pool, batch, sizeof *d->targets);
    d->by_cov = arena_alloc(d->pool, lower_index(n, 0), sizeof(double));
    d->work = arena_alloc(d->pool, 2 * (n + n * n) + GAUSSIAN_W2_WORK(n), sizeof(double));
}

static void descent_close(descent *d)
{
    for (size_t i = 0; i < d->net->layer_count; i++)
        soap_free(d->optimisers[i]);
    ff_pass_free(d->pass);
    ff_backward_free(d->back);
    arena_free(d->pool);
}

/* A forward pass over examples from `first` on or, given a generator, over random ones. */
static size_t run_batch(descent *d, const examples *set, size_t first, rng *random)
{
    size_t count = random || set->count - first > d->batch ? d->batch : set->count - first;
    for (size_t i = 0; i < count; i++)
        d->targets[i] = example_at(set, random ? rng_below(random, set->count) : first + i);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; i + 4 < count && j < set->width; j += NN_PANEL)
            __builtin_prefetch(d->targets[i + 4] + j);
        memcpy(d->rows + i * d->net->stride, d->targets[i], set->target_at * sizeof(float));
        d->targets[i] += set->target_at;
    }
    ff_forward(d->net, d->pass, d->rows, count);
    return count;
}

/* Row i's loss, and its derivatives in by_mean and by_cov. */
static double row_loss(descent *d, size_t i)
{
    size_t n = d->net->shape.states;
    const float *cov = ff_gaussian(d->net, d->pass, d->rows, i, d->mean);
    return d->labels ? loss_labels(n, d->mean, cov, d->targets[i], d->by_mean, d->by_cov, d->work)
                     : loss_distance(n, d->mean, cov, d->targets[i], d->by_mean, d->by_cov);
}

/* A distance counts by its square up to the usual one and by itself beyond, so that rare ticks
 * are learned without drowning the rest. Returns the batch's mean distance or loss. */
static double take_gradient(descent *d, const examples *set, rng *random)
{
    size_t n = d->net->shape.states, count = run_batch(d, set, 0, random);
    double total = 0, knee = d->usual_loss * d->usual_loss + 1e-12;
    for (size_t i = 0; i < count; i++) {
        double loss = row_loss(d, i), weight = 1 / (double)count;
        if (!d->labels) {
            weight /= sqrt(loss + knee);
            loss = sqrt(loss);
        }
        total += loss;
        for (size_t j = 0; j < n; j++)
            d->by_mean[j] *= weight;
        for (size_t j = 0; j < lower_index(n, 0); j++)
            d->by_cov[j] *= weight;
        ff_backward_seed(d->back, d->rows, i, d->by_mean, d->by_cov);
    }
    ff_backward_run(d->back, d->pass, d->rows, count, d->gradient);
    return total / (double)count;
}

/* False if the gradient is not finite. */
static bool clip_gradient(descent *d)
{
    float part[NN_PANEL] = {0};
    for (size_t i = 0; i < d->net->parameter_count; i += NN_PANEL)
        for (size_t j = 0; j < NN_PANEL; j++)
            part[j] += d->gradient[i + j] * d->gradient[i + j];
    double norm = 0;
    for (size_t j = 0; j < NN_PANEL; j++)
        norm += part[j];
    norm = sqrt(norm);
    if (!isfinite(norm))
        return false;
    if (d->usual_norm > 0 && norm > SPIKE * d->usual_norm) {
        for (size_t i = 0; i < d->net->parameter_count; i++)
            d->gradient[i] *= (float)(SPIKE * d->usual_norm / norm);
        norm = SPIKE * d->usual_norm;
    }
    d->usual_norm = d->usual_norm > 0 ? 0.9 * d->usual_norm + 0.1 * norm : norm;
    return true;
}

static void take_step(descent *d, double rate, double decay)
{
    ff_network *net = d->net;
    for (size_t i = 0; i < net->layer_count; i++) {
        const ff_layer *layer = &net->layers[i];
        float *weights = ff_network_layer(net, i);
        if (d->optimisers[i])
            soap_step(d->optimisers[i], weights, d->gradient + layer->offset,
                      rate * start_scale(net, i));
        float kept = (float)(1 - rate * decay);
        for (size_t j = 0; decay > 0 && i >= FF_MLP && j < layer->in * layer->width; j++)
            weights[j] *= kept;
    }
    ff_network_refresh(net);
}

static double mean_loss(descent *d, const examples *set)
{
    double total = 0;
    for (size_t first = 0, count; first < set->count; first += count) {
        count = run_batch(d, set, first, NULL);
        for (size_t i = 0; i < count; i++)
            total += row_loss(d, i);
    }
    return total / (double)set->count;
}

/* Writes a Gaussian in the states' own units, and returns its trace. */
static double unscale(const descent *d, const float *lower, double *mean, double *cov)
{
    size_t n = d->net->shape.states;
    const double *scale = d->weights->scale;
    double trace = 0;
    for (size_t i = 0; i < n; i++) {
        mean[i] *= scale[i];
        for (size_t j = 0; j <= i; j++)
            cov[i * n + j] = cov[j * n + i] = scale[i] * scale[j] * *lower++;
        trace += cov[i * n + i];
    }
    return trace;
}

static double reference_error(descent *d, const examples *set)
{
    size_t n = d->net->shape.states;
    double *cov = d->work, *wanted = cov + n * n, *wanted_cov = wanted + n;
    running_moments distance = {0}, trace = {0};
    for (size_t first = 0, count; first < set->count; first += count) {
        count = run_batch(d, set, first, NULL);
        for (size_t i = 0; i < count; i++) {
            unscale(d, ff_gaussian(d->net, d->pass, d->rows, i, d->mean), d->mean, cov);
            for (size_t s = 0; s < n; s++)
                wanted[s] = d->targets[i][s];
            moments_add(&trace, unscale(d, d->targets[i] + n, wanted, wanted_cov));
            moments_add(&distance,
                        gaussian_w2(n, d->mean, cov, wanted, wanted_cov, wanted_cov + n * n));
        }
    }
    return moments_mean(&distance) / sqrt(trace.mean);
}

/* Gives each state's mean squared error in its own deviations, and fills in the label scores. */
static void score_labels(descent *d, const examples *set, running_moments *ratios,
                         filterformer_summary *summary)
{
    size_t n = d->net->shape.states;
    running_moments square = {0}, covered = {0}, loglik = {0};
    for (size_t first = 0, count; first < set->count; first += count) {
        count = run_batch(d, set, first, NULL);
        for (size_t i = 0; i < count; i++) {
            double density = -row_loss(d, i);
            const float *cov = ff_gaussian(d->net, d->pass, d->rows, i, d->mean);
            for (size_t s = 0; s < n; s++) {
                double error = d->mean[s] - d->targets[i][s], scale = d->weights->scale[s];
                double ratio = error * error / cov[lower_index(s, s)];
                if (isnan(error))
                    continue;
                moments_add(&ratios[s], ratio);
                moments_add(&square, error * error * scale * scale);
                moments_add(&covered, ratio <= NORMAL_95 * NORMAL_95);
                density -= log(scale * sqrt(2 * M_PI));
            }
            moments_add(&loglik, density);
        }
    }
    summary->rmse = sqrt(square.mean);
    summary->loglik = loglik.mean;
    summary->coverage = covered.mean;
}

/* Scales each state's deviation so that its held-out errors are as large as it says. */
static void calibrate(descent *d, const examples *set, filterformer_summary *summary)
{
    running_moments ratios[FILTERD_MAX_STATES] = {0};
    size_t n = d->net->shape.states, width = d->net->layers[FF_FACTORS].width;
    score_labels(d, set, ratios, summary);
    for (size_t atom = 0; atom < d->net->shape.atoms; atom++)
        for (size_t j = 0; j < n * n; j++)
            if (ratios[j % n].mean > 0)
                ff_network_layer(d->net, FF_FACTORS)[atom * width + j] *=
                    (float)sqrt(ratios[j % n].mean);
    ff_network_refresh(d->net);
    score_labels(d, set, ratios, summary);
}

static size_t choose_steps(const course *c, const descent *d, size_t count)
{
    if (c->settings.steps)
        return c->settings.steps;
    double rows = BUDGET / (double)ff_network_products(d->net);
    if (c->labels)
        rows = fmin(rows, LABEL_PASSES * (double)count);
    return (size_t)fmin(fmax(rows / (double)d->batch, FEWEST_STEPS), MOST_STEPS);
}

void descend(course *c, ff_weights *weights, const example_sets *sets,
             const learn_progress *progress, filterformer_summary *summary)
{
    descent d;
    descent_open(&d, c, weights);
    size_t steps = choose_steps(c, &d, sets->taught.count), step = 0, waited = 0;
    size_t bytes = d.net->parameter_count * sizeof(float), interval = steps / CHECKS + 1;
    adam_settings schedule = {.rate = c->settings.rate > 0 ? c->settings.rate : USUAL_RATE,
                              .warmup = steps < 10 * WARMUP ? steps / 10 : WARMUP,
                              .steps = steps};
    float *best = memcpy(arena_alloc(d.pool, bytes, 1), d.net->parameters, bytes);
    double best_loss = INFINITY;
    while (step < steps && waited < PATIENCE) {
        learn_report(progress, "training", step, steps, step ? d.usual_loss : NAN);
        double loss = take_gradient(&d, &sets->taught, &c->random);
        if (isfinite(loss) && clip_gradient(&d)) {
            d.usual_loss += (loss - d.usual_loss) * fmax(1 - LOSS_MEMORY, 1 / (double)(step + 1));
            take_step(&d, schedule.rate * adam_schedule(&schedule, step),
                      c->labels ? LABEL_DECAY : 0);
        }
        step++;
        if (!c->labels || (step % interval && step < steps))
            continue;
        loss = mean_loss(&d, &sets->recorded);
        waited = loss < best_loss ? 0 : waited + 1;
        if (loss < best_loss) {
            best_loss = loss;
            memcpy(best, d.net->parameters, bytes);
        }
    }
    learn_report(progress, "training", steps, steps, d.usual_loss);
    summary->steps = step;
    if (c->labels) {
        memcpy(d.net->parameters, best, bytes);
        ff_network_refresh(d.net);
        calibrate(&d, &sets->recorded, summary);
    } else {
        summary->simulated_error = reference_error(&d, &sets->simulated);
        summary->recorded_error = reference_error(&d, &sets->recorded);
    }
    descent_close(&d);
}
