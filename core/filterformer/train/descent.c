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
#define USUAL_RATE 5e-3
#define LABEL_RATE 7e-3
#define WARMUP 100 /* steps */

/* Multiply-adds of all forward passes, so that a larger network takes fewer steps. */
#define BUDGET 6e10
#define BUDGET_LABELS 1.5e11
#define FEWEST_STEPS 1000
#define MOST_STEPS 30000

#define LABEL_PASSES 20 /* at most, over the labels */
#define TRIAL_STEPS 600
#define NOISY_DECAY 1.5 /* the weight decay that is tried against none */
#define NOISY_STEPS 2000
#define CLEARLY_BETTER 0.05 /* nats a tick by which no decay must win */
#define CHECKS 20           /* of the held-out labels, in a run */
#define PATIENCE 8          /* checks without a new best, after which a run stops */

/* The likelihood cares most for the directions in which the error is already least. So the mean
 * follows only a share of its gradient, and beside it that of each state's own squared error. */
#define JOINT_SHARE 0.3
#define OWN_SHARE 2.0

#define KNEE 0.3 /* of the usual distance, which hard paths raise */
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
    float *first, *average, *best; /* parameters */
    double best_loss;              /* on the held-out labels */
    size_t steps;
    arena *pool;
} descent;

static void copy_parameters(const descent *d, float *to, const float *from)
{
    memcpy(to, from, d->net->parameter_count * sizeof(float));
    ff_network_refresh(d->net);
}

static void descent_open(descent *d, const course *c, const ff_weights *weights)
{
    ff_network *net = weights->net;
    size_t n = net->shape.states, batch = c->settings.batch ? c->settings.batch : USUAL_BATCH;
    *d = (descent){.weights = weights, .net = net, .labels = c->labels, .batch = batch};
    d->pool = arena_new();
    d->pass = ff_pass_new(net, batch, true);
    d->back = ff_backward_new(net, batch);
    d->rows = arena_alloc(d->pool, batch * net->stride, sizeof(float));
    d->gradient = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    d->first = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    d->average = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    d->best = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    copy_parameters(d, d->first, net->parameters);
    copy_parameters(d, d->best, net->parameters);
    d->best_loss = INFINITY;
    d->targets = arena_alloc(d->pool, batch, sizeof *d->targets);
    d->by_cov = arena_alloc(d->pool, lower_index(n, 0), sizeof(double));
    d->work = arena_alloc(d->pool, 2 * (n + n * n) + GAUSSIAN_W2_WORK(n), sizeof(double));
}

static void descent_close(descent *d)
{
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
    const float *cov = ff_gaussian(d->net, d->pass, i, d->mean);
    const float *target = d->targets[i];
    if (!d->labels)
        return loss_distance(n, d->mean, cov, target, d->by_mean, d->by_cov);
    double loss = loss_labels(n, d->mean, cov, target, d->by_mean, d->by_cov, d->work);
    for (size_t s = 0; s < n; s++)
        if (!isnan(target[s]))
            d->by_mean[s] =
                JOINT_SHARE * d->by_mean[s] +
                OWN_SHARE * (d->mean[s] - target[s]) / (cov[lower_index(s, s)] + LEAST_VARIANCE);
    return loss;
}

/* A distance counts by its square up to a knee and by itself beyond, so that rare ticks
 * are learned without drowning the rest. Returns the batch's mean distance or loss. */
static double take_gradient(descent *d, const examples *set, rng *random)
{
    size_t n = d->net->shape.states, count = run_batch(d, set, 0, random);
    double total = 0, knee = pow(KNEE * d->usual_loss, 2) + 1e-12;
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
            unscale(d, ff_gaussian(d->net, d->pass, i, d->mean), d->mean, cov);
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
            const float *cov = ff_gaussian(d->net, d->pass, i, d->mean);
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

/* Noisy labels shake the weights; their running average is better, and can be judged mid-run. */
static void follow_average(descent *d, double share)
{
    for (size_t i = 0; i < d->net->parameter_count; i++)
        d->average[i] += (float)share * (d->net->parameters[i] - d->average[i]);
}

/* Returns the average's held-out loss, and keeps it if that is the least so far. */
static double check_average(descent *d, const examples *held_out)
{
    float *moving = d->net->parameters;
    d->net->parameters = d->average;
    ff_network_refresh(d->net);
    double loss = mean_loss(d, held_out);
    if (loss < d->best_loss) {
        d->best_loss = loss;
        copy_parameters(d, d->best, d->average);
    }
    d->net->parameters = moving;
    ff_network_refresh(d->net);
    return loss;
}

typedef struct {
    const char *name;
    size_t steps;
    double rate, decay;
} run;

/* Trains from the first parameters. With labels, returns its least held-out loss. */
static double take_run(descent *d, const run *r, const example_sets *sets, rng *random,
                       const learn_progress *progress)
{
    const ff_network *net = d->net;
    copy_parameters(d, net->parameters, d->first);
    for (size_t i = 0; i < net->layer_count; i++)
        if (i != FF_SKIP)
            d->optimisers[i] =
                soap_new(net->layers[i].in + net->layers[i].biased, net->layers[i].out);
    adam_settings schedule = {.warmup = r->steps / 10 < WARMUP ? r->steps / 10 : WARMUP,
                              .steps = r->steps};
    double least = INFINITY;
    d->usual_norm = 0;
    for (size_t step = 0, waited = 0; step < r->steps && waited < PATIENCE; step++, d->steps++) {
        learn_report(progress, r->name, step, r->steps, step ? d->usual_loss : NAN);
        double loss = take_gradient(d, &sets->taught, random);
        if (isfinite(loss) && clip_gradient(d)) {
            d->usual_loss += (loss - d->usual_loss) * fmax(1 - LOSS_MEMORY, 1 / (double)(step + 1));
            take_step(d, r->rate * adam_schedule(&schedule, step), r->decay);
        }
        if (!d->labels)
            continue;
        follow_average(d, fmax(1 / (double)(step + 1), fmin(1, CHECKS / (double)r->steps)));
        if ((r->steps - 1 - step) % (r->steps / CHECKS + 1) == 0) {
            loss = check_average(d, &sets->recorded);
            waited = loss < least ? 0 : waited + 1;
            least = fmin(least, loss);
        }
    }
    learn_report(progress, r->name, r->steps, r->steps, d->usual_loss);
    for (size_t i = 0; i < net->layer_count; i++)
        soap_free(d->optimisers[i]);
    return least;
}

static size_t choose_steps(const course *c, const descent *d, size_t count)
{
    if (c->settings.steps)
        return c->settings.steps;
    double rows = (c->labels ? BUDGET_LABELS : BUDGET) / (double)ff_network_products(d->net);
    if (c->labels)
        rows = fmin(rows, LABEL_PASSES * (double)count);
    return (size_t)fmin(fmax(rows / (double)d->batch, FEWEST_STEPS), MOST_STEPS);
}

/* Labels that are mostly noise want strong weight decay and few steps; precise ones want neither.
 * Two short runs tell which these are. */
static void try_decay(descent *d, run *r, const example_sets *sets, rng *random,
                      const learn_progress *progress)
{
    size_t steps = r->steps < 2 * TRIAL_STEPS ? (r->steps + 1) / 2 : TRIAL_STEPS;
    double plain = take_run(d, &(run){"trial 1", steps, r->rate, 0}, sets, random, progress);
    double decayed =
        take_run(d, &(run){"trial 2", steps, r->rate, NOISY_DECAY}, sets, random, progress);
    if (decayed < plain + CLEARLY_BETTER) {
        r->decay = NOISY_DECAY;
        r->steps = r->steps < NOISY_STEPS ? r->steps : NOISY_STEPS;
    }
}

void descend(course *c, ff_weights *weights, const example_sets *sets,
             const learn_progress *progress, filterformer_summary *summary)
{
    descent d;
    descent_open(&d, c, weights);
    run whole = {"training", choose_steps(c, &d, sets->taught.count),
                 c->settings.rate > 0 ? c->settings.rate
                 : c->labels          ? LABEL_RATE
                                      : USUAL_RATE,
                 0};
    if (c->labels)
        try_decay(&d, &whole, sets, &c->random, progress);
    take_run(&d, &whole, sets, &c->random, progress);
    summary->steps = d.steps;
    if (c->labels) {
        copy_parameters(&d, d.net->parameters, d.best);
        calibrate(&d, &sets->recorded, summary);
    } else {
        summary->simulated_error = reference_error(&d, &sets->simulated);
        summary->recorded_error = reference_error(&d, &sets->recorded);
    }
    descent_close(&d);
}
