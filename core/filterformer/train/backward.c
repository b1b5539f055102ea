#include "core/filterformer/train/backward.h"

#include <string.h>

#include "core/base/arena.h"

struct ff_backward {
    const ff_network *net;
    float *by_mixed, *by_atoms;
    float *by[3];   /* derivatives in a layer's outputs, used in turn */
    float *flipped; /* a transposed matrix */
    arena *pool;
};

ff_backward *ff_backward_new(const ff_network *net, size_t most_rows)
{
    size_t widest = net->mix.width, largest = net->mix.width * nn_padded(net->mix.in);
    for (size_t i = 0; i < net->layer_count; i++) {
        size_t in = nn_padded(net->layers[i].in) + NN_PANEL, width = net->layers[i].width;
        widest = in > widest ? in : widest;
        widest = width > widest ? width : widest;
        largest = in * width > largest ? in * width : largest;
    }
    size_t all_signals = net->shape.signals * net->layers[FF_U].width;
    widest = all_signals > widest ? all_signals : widest;

    arena *pool = arena_new();
    ff_backward *b = arena_alloc(pool, 1, sizeof *b);
    *b = (ff_backward){.net = net, .pool = pool};
    b->by_mixed = arena_alloc(pool, most_rows * net->mix.width, sizeof(float));
    b->by_atoms = arena_alloc(pool, net->mix.in * net->mix.width, sizeof(float));
    for (size_t i = 0; i < 3; i++)
        b->by[i] = arena_alloc(pool, most_rows * widest, sizeof(float));
    b->flipped = arena_alloc(pool, largest, sizeof(float));
    return b;
}

void ff_backward_free(ff_backward *back)
{
    if (back)
        arena_free(back->pool);
}

void ff_backward_seed(ff_backward *b, const float *rows, size_t i, const double *by_mean,
                      const double *by_cov)
{
    const ff_network *net = b->net;
    size_t n = net->shape.states, gated = net->shape.gated;
    const float *inputs = rows + i * net->stride + net->inputs_at;
    float *by = b->by_mixed + i * net->mix.width, *next = by + n;
    for (size_t s = 0; s < n; s++) {
        float slope = by[s] = (float)by_mean[s];
        for (size_t j = 0; j < gated; j++)
            *next++ = slope * inputs[j];
    }
    for (size_t j = 0; j < n * (n + 1) / 2; j++)
        *next++ = (float)by_cov[j];
}

static void sum_rows(const ff_backward *b, size_t count, size_t width, const float *by, float *out)
{
    static const float one = 1;
    b->net->kernels->product(1, count, width, (nn_left){&one, 0, 0}, nn_plain(by, width), NULL, out,
                             width);
}

/* The gradient of a layer that read `in`: in' by, and for a bias the sum of by's rows. */
static void to_weights(const ff_backward *b, const ff_layer *layer, size_t count, const float *in,
                       size_t stride, const float *by, float *out)
{
    b->net->kernels->product(layer->in, count, layer->width, nn_transposed(in, stride),
                             nn_plain(by, layer->width), NULL, out, layer->width);
    if (layer->biased)
        sum_rows(b, count, layer->width, by, out + layer->in * layer->width);
}

/* The derivative in the layer's inputs from `first` on: by matrix'. Its rows are padded. */
static void to_inputs(const ff_backward *b, const ff_layer *layer, const float *matrix,
                      size_t first, size_t count, const float *by, float *out)
{
    size_t inputs = layer->in - first, width = nn_padded(inputs);
    memset(b->flipped, 0, layer->out * width * sizeof(float));
    for (size_t j = 0; j < inputs; j++)
        for (size_t k = 0; k < layer->out; k++)
            b->flipped[k * width + j] = matrix[(first + j) * layer->width + k];
    b->net->kernels->product(count, layer->out, width, nn_rows(by, layer->width),
                             nn_plain(b->flipped, width), NULL, out, width);
}

static void through_atoms(const ff_backward *b, float *gradient)
{
    const ff_network *net = b->net;
    const ff_layer *means = &net->layers[FF_MEANS], *factors = &net->layers[FF_FACTORS];
    size_t n = net->shape.states;
    for (size_t atom = 0; atom < net->shape.atoms; atom++) {
        const float *by = b->by_atoms + atom * net->mix.width;
        memcpy(gradient + means->offset + atom * means->width, by, means->out * sizeof(float));
        by += means->out;
        const float *factor = ff_network_layer(net, FF_FACTORS) + atom * factors->width;
        float *out =
            memset(gradient + factors->offset + atom * factors->width, 0, n * n * sizeof *out);
        for (size_t i = 0; i < n; i++)
            for (size_t j = 0; j <= i; j++, by++)
                for (size_t k = 0; k < n; k++) {
                    out[k * n + i] += *by * factor[k * n + j];
                    out[k * n + j] += *by * factor[k * n + i];
                }
    }
}

/* The projection passes on what lies along its face of the simplex. */
static void through_simplex(size_t count, size_t width, const float *weights, float *by)
{
    for (size_t i = 0; i < count; i++, weights += width, by += width) {
        float sum[4] = {0}, active[4] = {0};
        for (size_t k = 0; k < width; k += 4)
            for (size_t lane = 0; lane < 4; lane++) {
                float in = (float)(weights[k + lane] > 0);
                sum[lane] += in * by[k + lane];
                active[lane] += in;
            }
        float mean =
            (sum[0] + sum[1] + sum[2] + sum[3]) / (active[0] + active[1] + active[2] + active[3]);
        for (size_t k = 0; k < width; k++)
            by[k] = (float)(weights[k] > 0) * (by[k] - mean);
    }
}

/* Leaves the derivative in the encoding in by[2]. */
static void through_mlp(const ff_backward *b, const ff_pass *pass, const float *rows, size_t count,
                        float *gradient)
{
    const ff_network *net = b->net;
    float *by = b->by[0], *next = b->by[1];
    for (size_t i = net->shape.hidden.count; i > 0; i--) {
        const ff_layer *layer = &net->layers[FF_MLP + i];
        size_t width = nn_padded(layer->in);
        to_weights(b, layer, count, pass->mlp[i - 1], width, by, gradient + layer->offset);
        to_inputs(b, layer, ff_network_layer(net, FF_MLP + i), 0, count, by, next);
        net->kernels->multiply(count * width, next, pass->slope[i - 1], next);
        float *used = by;
        by = next;
        next = used;
    }
    const ff_layer *first = &net->layers[FF_MLP];
    to_weights(b, first, count, rows + net->inputs_at, net->stride, by, gradient + first->offset);
    to_inputs(b, first, ff_network_layer(net, FF_MLP), net->shape.inputs, count, by, b->by[2]);
}

/* From the derivative in the gated positions, in by[0], to that in the similarities, in by[2]. */
static void through_positions(const ff_backward *b, const ff_pass *pass, const float *rows,
                              size_t count, float *gradient)
{
    const ff_network *net = b->net;
    const ff_layer *U = &net->layers[FF_U];
    size_t width = U->width, scores = net->shape.scores, stride = nn_padded(net->layers[FF_C].in);
    float *by_position = b->by[1], *by_similarity = b->by[2];
    memset(by_position, 0, count * width * sizeof(float));
    memset(by_similarity, 0, count * width * sizeof(float));
    memset(gradient + U->offset, 0, U->in * width * sizeof(float));
    for (size_t s = 0; s < net->shape.signals; s++) {
        const float *position = pass->position + s * count * width;
        for (size_t i = 0; i < count; i++)
            for (size_t j = 0, at = i * width; j < scores; j++, at++) {
                float by = b->by[0][i * stride + s * scores + j];
                by_position[at] = by * pass->similarity[at];
                by_similarity[at] += by * position[at];
            }
        sum_rows(b, count, width, by_position, gradient + net->layers[FF_V].offset + s * width);
        to_weights(b, U, count, rows + net->snapshots_at + s * nn_padded(U->in), net->stride,
                   by_position, b->flipped);
        for (size_t j = 0; j < U->in * width; j++)
            gradient[U->offset + j] += b->flipped[j];
    }
}

static void through_similarity(const ff_backward *b, const ff_pass *pass, const float *rows,
                               size_t count, float *gradient)
{
    const ff_network *net = b->net;
    const ff_layer *A = &net->layers[FF_A], *B = &net->layers[FF_B];
    float *by = b->by[2], *by_hidden = b->by[0];
    for (size_t at = 0; at < count * A->width; at += A->width) {
        float mean = 0;
        for (size_t j = at; j < at + A->out; j++)
            mean += by[j] * pass->similarity[j];
        for (size_t j = at; j < at + A->out; j++)
            by[j] = pass->similarity[j] * (by[j] - mean);
    }
    to_weights(b, A, count, pass->similarity_hidden, A->width, by, gradient + A->offset);
    to_inputs(b, A, ff_network_layer(net, FF_A), 0, count, by, by_hidden);
    for (size_t j = 0; j < count * A->width; j++)
        by_hidden[j] *= (float)(pass->similarity_hidden[j] > 0);
    to_weights(b, B, count, rows, net->stride, by_hidden, gradient + B->offset);
}

void ff_backward_run(ff_backward *b, const ff_pass *pass, const float *rows, size_t count,
                     float *gradient)
{
    const ff_network *net = b->net;
    const float *weights = pass->mlp[net->shape.hidden.count];
    size_t width = nn_padded(net->shape.atoms);
    to_weights(b, &net->mix, count, weights, width, b->by_mixed, b->by_atoms);
    through_atoms(b, gradient);
    to_inputs(b, &net->mix, net->atoms, 0, count, b->by_mixed, b->by[0]);
    through_simplex(count, width, weights, b->by[0]);

    through_mlp(b, pass, rows, count, gradient);

    const ff_layer *C = &net->layers[FF_C];
    to_weights(b, C, count, pass->gated, net->shape.signals * net->layers[FF_U].width, b->by[2],
               gradient + C->offset);
    to_inputs(b, C, ff_network_layer(net, FF_C), 0, count, b->by[2], b->by[0]);
    through_positions(b, pass, rows, count, gradient);
    through_similarity(b, pass, rows, count, gradient);
}
