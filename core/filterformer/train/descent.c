#include "core/filterformer/train/descent.h"

#include <math.h>
#include <string.h>

#include "core/base/progress.h"
#include "core/filterformer/train/backward.h"
#include "core/filterformer/train/loss.h"
#include "core/filterformer/train/start.h"
#include "core/learn/adam.h"
#include "core/learn/soap.h"

#define WARMUP 100 /* steps */

/* By what is learned. The budget is the multiply-adds of all forward passes, so that a larger
 * network takes fewer steps. True states are noisy targets: beside a guide that keeps track there
 * is little to gain and as much to lose, so steps are small and the weights are held near zero. */
typedef struct {
    size_t batch;
    double rate, decay, budget;
    size_t reuse; /* times that a simulated state is drawn, on average, before it is replaced */
} recipe;

static const recipe for_reference = {256, 5e-3, 0, 6e10, 0}, for_labels = {256, 7e-3, 0, 1.5e11, 0},
                    for_sound_guide = {256, 2e-3, 0.5, 5e10, 1},
                    for_lost_guide = {512, 7e-3, 0.1, 1.1e11, 3};

#define FEWEST_STEPS 1000
#define MOST_STEPS 30000

#define LABEL_PASSES 20     /* at most, over the labels */
#define DECAYING_STEPS 2000 /* at most: weights that decay gain nothing from more */
#define CHECKS 20           /* of the held-out labels, in a run */
#define PATIENCE 8          /* checks without a new best, after which a run stops */

/* The likelihood cares most for the directions in which the error is already least. So the mean
 * follows only a share of its gradient, and beside it that of each state's own squared error. */
#define JOINT_SHARE 0.3
#define OWN_SHARE 2.0

#define KNEE 0.3 /* of the usual distance, which hard paths raise */
#define LOSS_MEMORY 0.99
#define SPIKE 3 /* a gradient is cut to this many times the usual norm */

typedef struct {
    const ff_weights *weights;
    ff_network *net;
    bool labels;     /* recorded ones, which are few enough to be learned by heart */
    bool likelihood; /* the targets are true states */
    const recipe *usual;
    size_t batch;
    ff_pass *pass;
    ff_backward *back;
    soap *optimisers[FF_MAX_LAYERS];
    float *rows, *gradient;
    const float **targets;
    double mean[FILTERD_MAX_STATES], by_mean[FILTERD_MAX_STATES], *by_cov, *work;
    double rate, usual_loss, usual_norm;
    float *average, *best; /* parameters */
    double best_loss;      /* on the held-out labels */
    size_t steps;
    arena *pool;
} descent;

static void copy_parameters(const descent *d, float *to, const float *from)
{
    memcpy(to, from, d->net->parameter_count * sizeof(float));
    ff_network_refresh(d->net);
}

static const recipe *recipe_for(const corpus *c, const ff_guide *guide)
{
    if (!corpus_has_states(c))
        return &for_reference;
    return !guide ? &for_labels : guide->gets_lost ? &for_lost_guide : &for_sound_guide;
}

static void descent_open(descent *d, const corpus *c, const ff_weights *weights)
{
    const recipe *usual = recipe_for(c, weights->encoder->guide);
    ff_network *net = weights->net;
    size_t n = net->shape.states, batch = c->settings.batch ? c->settings.batch : usual->batch;
    *d = (descent){.weights = weights,
                   .net = net,
                   .labels = c->labels,
                   .likelihood = corpus_has_states(c),
                   .usual = usual,
                   .batch = batch};
    d->rate = c->settings.rate > 0 ? c->settings.rate : usual->rate;
    d->pool = arena_new();
    d->pass = ff_pass_new(net, batch, true);
    d->back = ff_backward_new(net, batch);
    d->rows = arena_alloc(d->pool, batch * net->stride, sizeof(float));
    d->gradient = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    d->average = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    d->best = arena_alloc(d->pool, net->parameter_count, sizeof(float));
    copy_parameters(d, d->best, net->parameters);
    d->best_loss = INFINITY;
    d->targets = arena_alloc(d->pool, batch, sizeof *d->targets);
    d->by_cov = arena_alloc(d->pool, lower_index(n, 0), sizeof(double));
    d->work = arena_alloc(d->pool, LOSS_LOST_WORK(n), sizeof(double));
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
    const ff_guide *guide = d->weights->encoder->guide;
    if (!d->likelihood)
        return loss_distance(n, d->mean, cov, target, d->by_mean, d->by_cov);
    if (guide && guide->gets_lost)
        return loss_lost(n / 2, d->mean, cov, target, d->by_mean, d->by_cov, d->work);
    double loss = loss_labels(n, d->mean, cov, target, d->by_mean, d->by_cov, d->work);
    for (size_t s = 0; !guide && s < n; s++)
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
        if (!d->likelihood) {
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

/* Of labels, in the states' own units, so that networks with other scales can be compared. */
static double mean_loss(descent *d, const examples *set)
{
    double total = 0;
    for (size_t first = 0, count; first < set->count; first += count) {
        count = run_batch(d, set, first, NULL);
        for (size_t i = 0; i < count; i++)
            total += row_loss(d, i);
        for (size_t i = 0; i < count; i++)
            for (size_t s = 0; s < d->net->shape.states; s++)
                total += isnan(d->targets[i][s]) ? 0 : log(d->weights->scale[s]);
    }
    return total / (double)set->count;
}

/* Noisy labels shake the weights; their running average is better, and can be judged mid-run. */
static void follow_average(descent *d, double share)
{
    for (size_t i = 0; i < d->net->parameter_count; i++)
        d->average[i] += (float)share * (d->net->parameters[i] - d->average[i]);
}

/* Keeps the average, and returns true, if its loss on the held-out examples is the least so far. */
static bool check_average(descent *d, const examples *held_out)
{
    float *moving = d->net->parameters;
    d->net->parameters = d->average;
    ff_network_refresh(d->net);
    double loss = mean_loss(d, held_out);
    bool better = loss < d->best_loss;
    if (better) {
        d->best_loss = loss;
        copy_parameters(d, d->best, d->average);
    }
    d->net->parameters = moving;
    ff_network_refresh(d->net);
    return better;
}

static void take_run(descent *d, const descent_plan *r, const example_sets *sets, rng *random)
{
    const ff_network *net = d->net;
    for (size_t i = 0; i < net->layer_count; i++)
        if (i != FF_SKIP)
            d->optimisers[i] =
                soap_new(net->layers[i].in + net->layers[i].biased, net->layers[i].out);
    adam_settings schedule = {.warmup = r->steps / 10 < WARMUP ? r->steps / 10 : WARMUP,
                              .steps = r->steps};
    for (size_t step = 0, waited = 0; step < r->steps && waited < PATIENCE; step++, d->steps++) {
        PROGRESS("%s, %d%%, loss %.4g", r->name, progress_percent(step, r->steps), d->usual_loss);
        if (r->renew && step &&
            step % (d->usual->reuse * sets->taught.capacity / d->batch + 1) == 0)
            r->renew(r->context);
        double loss = take_gradient(d, &sets->taught, random);
        if (isfinite(loss) && clip_gradient(d)) {
            d->usual_loss += (loss - d->usual_loss) * fmax(1 - LOSS_MEMORY, 1 / (double)(step + 1));
            take_step(d, d->rate * adam_schedule(&schedule, step), r->decay);
        }
        if (!d->labels)
            continue;
        follow_average(d, fmax(1 / (double)(step + 1), fmin(1, CHECKS / (double)r->steps)));
        if ((r->steps - 1 - step) % (r->steps / CHECKS + 1) == 0)
            waited = check_average(d, &sets->validation) ? 0 : waited + 1;
    }
    for (size_t i = 0; i < net->layer_count; i++)
        soap_free(d->optimisers[i]);
}

static size_t choose_steps(const corpus *c, const descent *d, size_t count)
{
    double rows = d->usual->budget / (double)ff_network_products(d->net);
    if (c->labels)
        rows = fmin(rows, LABEL_PASSES * (double)count);
    return (size_t)fmin(fmax(rows / (double)d->batch, FEWEST_STEPS), MOST_STEPS);
}

double descend(corpus *c, ff_weights *weights, const example_sets *sets, descent_plan plan,
               filterformer_summary *summary)
{
    descent d;
    descent_open(&d, c, weights);
    plan.steps = plan.steps ? plan.steps : choose_steps(c, &d, sets->taught.count);
    if (plan.decay > 0 && plan.steps > DECAYING_STEPS)
        plan.steps = DECAYING_STEPS;
    plan.decay = fmax(plan.decay, d.usual->decay);
    take_run(&d, &plan, sets, &c->random);
    summary->steps = d.steps;
    if (c->labels)
        copy_parameters(&d, d.net->parameters, d.best);
    descent_close(&d);
    return d.best_loss;
}
