#include "core/filterformer/train/whiten.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/learn/moments.h"

#define CHUNK 256          /* rows given to BLAS at once */
#define MOST_SAMPLED 65536 /* rows behind an estimate of covariance */
#define CONSTANT 1e-4      /* an input that varies less, in the encoder's units, is not read */

/* Added to correlations before whitening, so that no direction is magnified past 1 / its root. */
#define RIDGE 1e-3
#define RIDGE_SKIP 1e-7

/* x -> (x - mean) matrix. The matrix is upper triangular, so that the first so many columns of the
 * result depend on the first so many of x alone. */
typedef struct {
    size_t at, size;
    size_t repeats, stride; /* of the block in a row */
    double *mean, *matrix;
} affine;

struct whitening {
    affine distances, snapshots, inputs;
    double *skip; /* (linear + 1) x states; the last row is the intercept */
    arena *pool;
};

static size_t sampling_stride(const examples *set)
{
    return set->count / MOST_SAMPLED + 1;
}

/* Sums x'x, a chunk of rows at a time. */
typedef struct {
    size_t size, waiting;
    double *rows, *sum; /* the sum's upper triangle */
} gram;

static gram gram_new(size_t size)
{
    double *rows = memory_new((CHUNK + size) * size, sizeof(double));
    return (gram){.size = size, .rows = rows, .sum = rows + CHUNK * size};
}

static void gram_flush(gram *g)
{
    cblas_dsyrk(CblasRowMajor, CblasUpper, CblasTrans, (int)g->size, (int)g->waiting, 1, g->rows,
                (int)g->size, 1, g->sum, (int)g->size);
    g->waiting = 0;
}

static double *gram_row(gram *g)
{
    if (g->waiting == CHUNK)
        gram_flush(g);
    return g->rows + g->waiting++ * g->size;
}

/* Snapshots have no mean taken off, since every signal shares their map. */
static void estimate(affine *map, const examples *set, bool centred, arena *pool)
{
    size_t n = map->size, stride = sampling_stride(set);
    double *matrix = map->matrix = arena_alloc(pool, n * n, sizeof(double)), count = 0;
    map->mean = arena_alloc(pool, n, sizeof(double));
    for (size_t i = 0; centred && i < set->count; i += stride) {
        double weight = 1 / ++count;
        for (size_t j = 0; j < n; j++)
            map->mean[j] += weight * (example_at(set, i)[map->at + j] - map->mean[j]);
    }
    gram g = gram_new(n);
    count = 0;
    for (size_t i = 0; i < set->count; i += stride)
        for (size_t r = 0; r < map->repeats; r++) {
            double *row = gram_row(&g);
            for (size_t j = 0; j < n; j++)
                row[j] = example_at(set, i)[map->at + r * map->stride + j] - map->mean[j];
            count++;
        }
    gram_flush(&g);

    double *scale = g.rows;
    for (size_t j = 0; j < n; j++) {
        double deviation = sqrt(g.sum[j * n + j] / count);
        scale[j] = deviation > CONSTANT ? 1 / deviation : 0;
    }
    for (size_t j = 0; j < n; j++)
        for (size_t k = j; k < n; k++)
            matrix[j * n + k] = j == k ? 1 + RIDGE : g.sum[j * n + k] / count * scale[j] * scale[k];
    /* The ridge makes it positive definite. */
    LAPACKE_dpotrf(LAPACK_ROW_MAJOR, 'U', (int)n, matrix, (int)n);
    LAPACKE_dtrtri(LAPACK_ROW_MAJOR, 'U', 'N', (int)n, matrix, (int)n);
    for (size_t j = 0; j < n * n; j++)
        matrix[j] *= scale[j / n];
    free(g.rows);
}

static void apply(const affine *map, examples *set, const nn_kernels *kernels)
{
    size_t n = map->size, width = nn_padded(n);
    float *matrix = memory_new((n + 1 + CHUNK) * width, sizeof(float));
    float *bias = matrix + n * width, *out = bias + width;
    for (size_t k = 0; k < n; k++) {
        double shift = 0;
        for (size_t j = 0; j <= k; j++) {
            matrix[j * width + k] = (float)map->matrix[j * n + k];
            shift -= map->mean[j] * map->matrix[j * n + k];
        }
        bias[k] = (float)shift;
    }
    for (size_t first = 0; first < set->count; first += CHUNK)
        for (size_t r = 0; r < map->repeats; r++) {
            size_t rows = set->count - first < CHUNK ? set->count - first : CHUNK;
            float *block = example_at(set, first) + map->at + r * map->stride;
            kernels->product(rows, n, width, nn_rows(block, set->width), nn_plain(matrix, width),
                             bias, out, width);
            for (size_t i = 0; i < rows; i++)
                memcpy(block + i * set->width, out + i * width, n * sizeof(float));
        }
    free(matrix);
}

/* Least squares for one state. Ticks at which the reference is unsure count for less. */
static void fit_skip(whitening *maps, const examples *set, const ff_network *net, size_t state,
                     bool labels)
{
    size_t linear = net->shape.linear, n = net->shape.states, size = linear + 2;
    gram g = gram_new(size);
    for (size_t i = 0, stride = labels ? 1 : sampling_stride(set); i < set->count; i += stride) {
        const float *example = example_at(set, i), *target = example + set->target_at;
        if (isnan(target[state]))
            continue;
        double weight = labels ? 1 : 1 / sqrt(fmax(1, target[n + state * (state + 3) / 2]));
        double *row = gram_row(&g);
        for (size_t j = 0; j < linear; j++)
            row[j] = weight * example[net->inputs_at + j];
        row[linear] = weight;
        row[linear + 1] = weight * target[state];
    }
    gram_flush(&g);
    double ridge = RIDGE_SKIP * (g.sum[linear * size + linear] + 1);
    for (size_t j = 0; j <= linear; j++)
        g.sum[j * size + j] += ridge;
    if (LAPACKE_dposv(LAPACK_ROW_MAJOR, 'U', (int)linear + 1, 1, g.sum, (int)size,
                      g.sum + linear + 1, (int)size) == 0)
        for (size_t j = 0; j <= linear; j++)
            maps->skip[j * n + state] = g.sum[j * size + linear + 1];
    free(g.rows);
}

static void subtract_skip(const whitening *maps, examples *set, const ff_network *net)
{
    size_t linear = net->shape.linear, n = net->shape.states;
    for (size_t i = 0; i < set->count; i++)
        for (size_t s = 0; s < n; s++) {
            float *example = example_at(set, i);
            double sum = maps->skip[linear * n + s];
            for (size_t j = 0; j < linear; j++)
                sum += maps->skip[j * n + s] * example[net->inputs_at + j];
            example[set->target_at + s] -= (float)sum;
        }
}

static void rescale_labels(whitening *maps, example_sets *sets, ff_weights *weights, size_t state)
{
    const ff_shape *shape = &weights->net->shape;
    running_moments errors = {0};
    size_t at = sets->taught.target_at + state;
    for (size_t i = 0; i < sets->taught.count; i++)
        moments_add(&errors, example_at(&sets->taught, i)[at]);
    double scale = fmax(moments_deviation(&errors), 1e-6); /* below this, float32 has no digits */
    weights->scale[state] *= scale;
    for (size_t j = 0; j <= shape->linear; j++)
        maps->skip[j * shape->states + state] /= scale;
    for (size_t i = 0; i < sets->taught.count; i++)
        example_at(&sets->taught, i)[at] /= (float)scale;
    for (size_t i = 0; i < sets->validation.count; i++)
        example_at(&sets->validation, i)[at] /= (float)scale;
}

whitening *whiten_examples(example_sets *sets, ff_weights *weights, bool labels)
{
    const ff_network *net = weights->net;
    const ff_shape *shape = &net->shape;
    arena *pool = arena_new();
    whitening *maps = arena_alloc(pool, 1, sizeof *maps);
    *maps = (whitening){
        .distances = {.size = shape->references, .repeats = 1},
        .snapshots = {net->snapshots_at, shape->times, shape->signals, nn_padded(shape->times), 0,
                      0},
        .inputs = {.at = net->inputs_at, .size = shape->inputs, .repeats = 1},
        .skip = arena_alloc(pool, (shape->linear + 1) * shape->states, sizeof(double)),
        .pool = pool,
    };
    examples *all[] = {&sets->taught, &sets->validation};
    affine *blocks[] = {&maps->distances, &maps->snapshots, &maps->inputs};
    for (size_t b = 0; b < COUNT_OF(blocks); b++) {
        estimate(blocks[b], &sets->taught, blocks[b] != &maps->snapshots, pool);
        for (size_t i = 0; i < COUNT_OF(all); i++)
            apply(blocks[b], all[i], net->kernels);
    }
    if (weights->encoder->guide) /* which stands in for the linear part */
        return maps;
    for (size_t s = 0; s < shape->states; s++)
        fit_skip(maps, &sets->taught, net, s, labels);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        subtract_skip(maps, all[i], net);
    for (size_t s = 0; labels && s < shape->states; s++)
        rescale_labels(maps, sets, weights, s);
    return maps;
}

void whiten_more(const whitening *maps, examples *set, const ff_weights *weights)
{
    apply(&maps->distances, set, weights->net->kernels);
    apply(&maps->snapshots, set, weights->net->kernels);
    apply(&maps->inputs, set, weights->net->kernels);
}

/* Turns weights on the first `count` whitened inputs into weights on the raw ones, and returns
 * what must be added to their bias. */
static double fold(const affine *map, size_t count, float *weights, size_t stride)
{
    double shift = 0;
    for (size_t j = 0; j < count; j++) {
        double sum = 0;
        for (size_t k = j; k < count; k++)
            sum += map->matrix[j * map->size + k] * weights[k * stride];
        weights[j * stride] = (float)sum;
        shift -= map->mean[j] * weights[j * stride];
    }
    return shift;
}

static void fold_layer(const affine *map, const ff_network *net, size_t index)
{
    const ff_layer *layer = &net->layers[index];
    float *matrix = ff_network_layer(net, index);
    for (size_t j = 0; j < layer->out; j++) {
        double shift = fold(map, map->size, matrix + j, layer->width);
        if (layer->biased)
            matrix[layer->in * layer->width + j] += (float)shift;
    }
}

void whiten_fold(whitening *maps, ff_weights *weights)
{
    ff_network *net = weights->net;
    size_t n = net->shape.states, linear = net->shape.linear, gated = net->shape.gated;
    fold_layer(&maps->distances, net, FF_B);
    fold_layer(&maps->snapshots, net, FF_U);
    fold_layer(&maps->inputs, net, FF_MLP);
    size_t stride = net->layers[FF_SKIP].width;
    for (size_t s = 0; s < n; s++) {
        float *skip = ff_network_layer(net, FF_SKIP) + s;
        for (size_t j = 0; j < linear; j++)
            skip[j * stride] = (float)maps->skip[j * n + s];
        weights->centre[s] += weights->scale[s] * (maps->skip[linear * n + s] +
                                                   fold(&maps->inputs, linear, skip, stride));
        for (size_t atom = 0; atom < net->shape.atoms; atom++) {
            float *row = ff_network_layer(net, FF_MEANS) + atom * net->layers[FF_MEANS].width;
            row[s] += (float)fold(&maps->inputs, gated, row + n + s * gated, 1);
        }
    }
    ff_network_refresh(net);
    arena_free(maps->pool);
}
