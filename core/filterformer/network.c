#include "core/filterformer/network.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/filterformer/rounded.h"

static void add_layer(ff_network *net, size_t in, size_t out, bool biased)
{
    ff_layer *layer = &net->layers[net->layer_count++];
    *layer = (ff_layer){.in = in, .out = out, .width = nn_padded(out), .biased = biased};
    layer->offset = net->parameter_count;
    net->parameter_count += (in + biased) * layer->width;
}

ff_network *ff_network_new(const ff_shape *shape)
{
    ff_network *net = memory_new(1, sizeof *net);
    size_t n = shape->states;
    net->shape = *shape;
    net->kernels = CPU_SELECT(nn_kernels, cpu_best());
    net->snapshots_at = nn_padded(shape->references);
    net->inputs_at = net->snapshots_at + shape->signals * nn_padded(shape->times);
    net->encoding_at = net->inputs_at + shape->inputs;
    net->stride = nn_padded(net->encoding_at + nn_padded(shape->encoding));

    add_layer(net, shape->references, shape->scores, true);
    add_layer(net, shape->scores, shape->scores, true);
    add_layer(net, shape->times, shape->scores, false);
    add_layer(net, shape->signals, shape->scores, false);
    add_layer(net, shape->signals * shape->scores, shape->encoding, false);
    add_layer(net, shape->linear, n, false);
    add_layer(net, shape->atoms, n + n * shape->gated, false);
    add_layer(net, shape->atoms, n * n, false);
    size_t in = shape->inputs + shape->encoding;
    for (size_t i = 0; i < shape->hidden.count; in = shape->hidden.items[i++])
        add_layer(net, in, shape->hidden.items[i], true);
    add_layer(net, in, shape->atoms, true);

    size_t mixed = net->layers[FF_MEANS].out + n * (n + 1) / 2;
    net->mix = (ff_layer){.in = shape->atoms, .out = mixed, .width = nn_padded(mixed)};
    net->parameters = memory_new(net->parameter_count, sizeof(float));
    net->atoms = memory_new(shape->atoms * net->mix.width, sizeof(float));
    net->packed = memory_new(net->parameter_count + shape->atoms * net->mix.width, sizeof(float));
    return net;
}

void ff_network_free(ff_network *net)
{
    if (!net)
        return;
    ff_rounded_free(net->rounded);
    free(net->parameters);
    free(net->atoms);
    free(net->packed);
    free(net);
}

/* The attention weights add up to 1, so what all atoms share can be part of each one's gains. */
static bool skip_is_mixed(const ff_shape *shape)
{
    return shape->gated == shape->linear;
}

static void refresh_atoms(ff_network *net)
{
    const ff_layer *means = &net->layers[FF_MEANS], *factors = &net->layers[FF_FACTORS];
    const float *skip = ff_network_layer(net, FF_SKIP);
    size_t n = net->shape.states, gated = net->shape.gated;
    for (size_t atom = 0; atom < net->shape.atoms; atom++) {
        float *row = net->atoms + atom * net->mix.width;
        memcpy(row, ff_network_layer(net, FF_MEANS) + atom * means->width,
               means->out * sizeof(float));
        for (size_t j = 0; skip_is_mixed(&net->shape) && j < n * gated; j++)
            row[n + j] += skip[j % gated * net->layers[FF_SKIP].width + j / gated];
        row += means->out;
        const float *factor = ff_network_layer(net, FF_FACTORS) + atom * factors->width;
        for (size_t i = 0; i < n; i++)
            for (size_t j = 0; j <= i; j++) {
                double sum = 0;
                for (size_t k = 0; k < n; k++)
                    sum += (double)factor[k * n + i] * factor[k * n + j];
                *row++ = (float)sum;
            }
    }
    net->mix.weights =
        nn_pack(net->atoms, net->mix.in, net->mix.width, net->packed + net->parameter_count);
}

void ff_network_refresh(ff_network *net)
{
    for (size_t i = 0; i < net->layer_count; i++) {
        ff_layer *layer = &net->layers[i];
        const float *matrix = ff_network_layer(net, i);
        layer->weights = nn_pack(matrix, layer->in, layer->width, net->packed + layer->offset);
        layer->bias = layer->biased ? matrix + layer->in * layer->width : NULL;
    }
    refresh_atoms(net);
}

size_t ff_network_size(const ff_network *net)
{
    size_t size = 0;
    for (size_t i = 0; i < net->layer_count; i++)
        size += (net->layers[i].in + net->layers[i].biased) * net->layers[i].out;
    return size;
}

size_t ff_network_products(const ff_network *net)
{
    size_t count = net->mix.in * net->mix.out;
    for (size_t i = 0; i < net->layer_count; i++)
        if (i != FF_V && i != FF_MEANS && i != FF_FACTORS)
            count += net->layers[i].in * net->layers[i].out * (i == FF_U ? net->shape.signals : 1);
    return count;
}

ff_pass *ff_pass_new(const ff_network *net, size_t most_rows, bool training)
{
    arena *pool = arena_new();
    ff_pass *pass = arena_alloc(pool, 1, sizeof *pass);
    size_t column = most_rows * sizeof(float), scores = net->layers[FF_A].width;
    pass->pool = pool;
    pass->similarity_hidden = arena_alloc(pool, scores, column);
    pass->similarity = arena_alloc(pool, scores, column);
    pass->position = arena_alloc(pool, net->shape.signals * scores, column);
    pass->gated = arena_alloc(pool, net->shape.signals * scores, column);
    size_t widest = 0;
    for (size_t i = 0; i <= net->shape.hidden.count; i++) {
        widest = net->layers[FF_MLP + i].in > widest ? net->layers[FF_MLP + i].in : widest;
        pass->mlp[i] = arena_alloc(pool, net->layers[FF_MLP + i].width, column);
        if (training && i < net->shape.hidden.count)
            pass->slope[i] = arena_alloc(pool, net->layers[FF_MLP + i].width, column);
    }
    pass->rounded = arena_alloc(pool, nn_rounded_size(widest), column);
    pass->rounding = arena_alloc(pool, NN_PANEL * (nn_padded(widest) + NN_PANEL), sizeof(float));
    pass->mixed = arena_alloc(pool, most_rows * net->mix.width + NN_PANEL, sizeof(float));
    pass->skip = arena_alloc(pool, net->layers[FF_SKIP].width, column);
    return pass;
}

void ff_pass_free(ff_pass *pass)
{
    if (pass)
        arena_free(pass->pool);
}

static void apply(const ff_network *net, const ff_layer *layer, size_t count, const float *in,
                  size_t stride, float *out)
{
    net->kernels->product(count, layer->in, layer->width, nn_rows(in, stride), layer->weights,
                          layer->bias, out, layer->width);
}

void ff_attend(const ff_network *net, ff_pass *pass, float *rows, size_t count)
{
    const nn_kernels *k = net->kernels;
    const ff_shape *shape = &net->shape;
    const ff_layer *U = &net->layers[FF_U], *C = &net->layers[FF_C];
    size_t width = U->width, gated_stride = shape->signals * width;

    /* (4) */
    apply(net, &net->layers[FF_B], count, rows, net->stride, pass->similarity_hidden);
    k->activate(NN_RELU, count * width, pass->similarity_hidden, NULL);
    apply(net, &net->layers[FF_A], count, pass->similarity_hidden, width, pass->similarity);
    k->softmax(count, shape->scores, pass->similarity, width);

    /* (5), and the row-wise product. Each signal's zero padding is overwritten by the next. */
    for (size_t s = 0; s < shape->signals; s++) {
        const float *snapshots = rows + net->snapshots_at + s * nn_padded(shape->times);
        float *position = pass->position + s * count * width;
        k->product(count, U->in, width, nn_rows(snapshots, net->stride), U->weights,
                   ff_network_layer(net, FF_V) + s * width, position, width);
        if (shape->signals == 1)
            k->multiply(count * width, position, pass->similarity, pass->gated);
        for (size_t i = 0; shape->signals > 1 && i < count; i++)
            k->multiply(width, position + i * width, pass->similarity + i * width,
                        pass->gated + i * gated_stride + s * shape->scores);
    }

    /* (6) */
    k->product(count, C->in, C->width, nn_rows(pass->gated, gated_stride), C->weights, NULL,
               rows + net->encoding_at, net->stride);
}

void ff_transform(const ff_network *net, ff_pass *pass, const float *rows, size_t count)
{
    if (net->rounded) {
        ff_rounded_transform(net, pass, rows, count);
        return;
    }
    const float *in = rows + net->inputs_at;
    size_t stride = net->stride;
    for (size_t i = 0; i <= net->shape.hidden.count; i++) {
        const ff_layer *layer = &net->layers[FF_MLP + i];
        apply(net, layer, count, in, stride, pass->mlp[i]);
        if (i < net->shape.hidden.count)
            net->kernels->activate(net->shape.activation, count * layer->width, pass->mlp[i],
                                   pass->slope[i]);
        in = pass->mlp[i];
        stride = layer->width;
    }
}

void ff_decode(const ff_network *net, ff_pass *pass, const float *rows, size_t count)
{
    float *weights = pass->mlp[net->shape.hidden.count];
    size_t stride = nn_padded(net->shape.atoms);
    net->kernels->simplex(count, net->shape.atoms, weights, stride);
    apply(net, &net->mix, count, weights, stride, pass->mixed);

    size_t n = net->shape.states, gated = net->shape.gated, width = net->mix.width;
    const float *inputs = rows + net->inputs_at;
    for (size_t s = 0; gated && s < n; s++)
        net->kernels->add_dots(count, gated, pass->mixed + n + s * gated, width, inputs,
                               net->stride, pass->mixed + s);
    if (skip_is_mixed(&net->shape))
        return;
    apply(net, &net->layers[FF_SKIP], count, inputs, net->stride, pass->skip);
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < n; s++)
            pass->mixed[i * width + s] += pass->skip[i * net->layers[FF_SKIP].width + s];
}

void ff_forward(const ff_network *net, ff_pass *pass, float *rows, size_t count)
{
    ff_attend(net, pass, rows, count);
    ff_transform(net, pass, rows, count);
    ff_decode(net, pass, rows, count);
}

const float *ff_gaussian(const ff_network *net, const ff_pass *pass, size_t i, double *mean)
{
    const float *mixed = pass->mixed + i * net->mix.width;
    for (size_t s = 0; s < net->shape.states; s++)
        mean[s] = mixed[s];
    return mixed + ff_covariance_at(net);
}
