#include "core/filterformer/train/start.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/filterformer/train/loss.h"
#include "core/learn/quantile.h"

#define SAMPLE 4000
#define BEYOND_TARGETS 1.3 /* the atoms' means must enclose them */
#define GUIDED_REACH 0.3   /* in the guide's deviations */
#define FIRST_GAINS 0.1

double start_scale(const ff_network *net, size_t layer)
{
    if (layer == FF_C) /* the similarities that it reads add up to 1 */
        return (double)net->shape.scores;
    if (layer + 1 == net->layer_count) /* small logits keep every atom in play */
        return 1 / (double)net->shape.atoms;
    return 1;
}

static void randomise(ff_network *net, size_t index, double size, rng *random)
{
    const ff_layer *layer = &net->layers[index];
    float *matrix = ff_network_layer(net, index);
    size *= start_scale(net, index) / sqrt((double)layer->in);
    for (size_t i = 0; i < layer->in; i++)
        for (size_t j = 0; j < layer->out; j++)
            matrix[i * layer->width + j] = (float)(size * rng_normal(random));
}

/* Whitened snapshots are the path's increments. Each position starts as a sum of neighbours. */
static void start_positions(ff_network *net)
{
    const ff_layer *U = &net->layers[FF_U];
    float size = sqrtf(fminf(1, (float)U->out / (float)U->in));
    for (size_t k = 0; k < U->in * U->out; k++)
        ff_network_layer(net, FF_U)[k / U->out * U->width + k / U->in] = size;
}

static double target_radius(const examples *set, size_t n, rng *random)
{
    double *sizes = memory_new(SAMPLE, sizeof *sizes);
    for (size_t i = 0; i < SAMPLE; i++) {
        const float *target = example_at(set, rng_below(random, set->count)) + set->target_at;
        for (size_t s = 0; s < n; s++)
            sizes[i] = hypot(sizes[i], isnan(target[s]) ? 0 : target[s]);
    }
    double radius = learn_quantile(sizes, SAMPLE, 0.995);
    free(sizes);
    return BEYOND_TARGETS * fmax(radius, 1);
}

static void start_atoms(ff_network *net, const examples *set, bool labels, rng *random)
{
    size_t n = net->shape.states;
    double radius = target_radius(set, n, random);
    for (size_t atom = 0; atom < net->shape.atoms; atom++) {
        float *mean = ff_network_layer(net, FF_MEANS) + atom * net->layers[FF_MEANS].width;
        float *factor = ff_network_layer(net, FF_FACTORS) + atom * net->layers[FF_FACTORS].width;
        const float *cov = example_at(set, rng_below(random, set->count)) + set->target_at + n;
        double length = 0, spread = pow(3, 1.5 * rng_uniform(random) - 1);
        for (size_t s = 0; s < n; s++) {
            mean[s] = (float)rng_normal(random);
            length = hypot(length, mean[s]);
            double deviation =
                spread * (labels ? 1 : sqrt(fmin(fabsf(cov[lower_index(s, s)]), 10)));
            for (size_t k = 0; k < n; k++)
                factor[k * n + s] =
                    (float)(deviation * (k == s ? 1 : 0.3 * rng_normal(random) / sqrt((double)n)));
        }
        for (size_t s = 0; s < n; s++)
            mean[s] *= (float)(radius / length);
        for (size_t j = 0; j < n * net->shape.gated; j++)
            mean[n + j] = (float)(FIRST_GAINS * rng_normal(random));
    }
}

/* Atoms lie close around the guide's own Gaussian, or far and wide where it gets lost. */
static void start_guided_atoms(ff_network *net, const ff_guide *guide, rng *random)
{
    size_t n = net->shape.states;
    for (size_t atom = 0; atom < net->shape.atoms; atom++) {
        float *mean = ff_network_layer(net, FF_MEANS) + atom * net->layers[FF_MEANS].width;
        float *factor = ff_network_layer(net, FF_FACTORS) + atom * net->layers[FF_FACTORS].width;
        double reach = guide->gets_lost ? 1 : GUIDED_REACH;
        for (size_t s = 0; s < n; s++) {
            double size = s < guide->states ? 1 : rng_uniform(random);
            mean[s] = (float)(size * reach * rng_normal(random));
            for (size_t k = 0; k < n; k++)
                factor[k * n + s] =
                    (float)(size * ((k == s) + reach * rng_normal(random) / (double)(2 * n)));
        }
    }
}

void start_network(const ff_weights *weights, const examples *set, bool labels, rng *random)
{
    ff_network *net = weights->net;
    randomise(net, FF_B, 1, random);
    randomise(net, FF_A, 0.1, random);
    start_positions(net);
    randomise(net, FF_C, 1, random);
    for (size_t i = FF_MLP; i < net->layer_count; i++)
        randomise(net, i, i + 1 < net->layer_count ? 1 : 0.1, random);
    if (weights->encoder->guide)
        start_guided_atoms(net, weights->encoder->guide, random);
    else
        start_atoms(net, set, labels, random);
    ff_network_refresh(net);
}
