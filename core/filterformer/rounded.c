#include "core/filterformer/rounded.h"

#include <math.h>
#include <string.h>

#include "core/base/arena.h"

static nn_rounded round_layer(arena *pool, const ff_layer *layer, const float *matrix)
{
    return nn_round(matrix, layer->in, layer->width,
                    arena_alloc(pool, nn_pairs(layer->in) * layer->width, sizeof(float)));
}

/* Inputs differ in their units, so each is scaled by the length of its weights, and they by its
 * inverse. Then every input's rounding counts alike. */
static void balance_first_layer(ff_rounded *mlp, const ff_layer *layer, const float *given)
{
    float *scale = arena_alloc(mlp->pool, nn_padded(layer->in), sizeof(float));
    float *shift = arena_alloc(mlp->pool, nn_padded(layer->in), sizeof(float));
    float *matrix = arena_alloc(mlp->pool, layer->in * layer->width, sizeof(float));
    for (size_t k = 0; k < layer->in; k++) {
        double length = 0;
        for (size_t j = 0; j < layer->out; j++)
            length = hypot(length, given[k * layer->width + j]);
        scale[k] = (float)length;
        shift[k] = -mlp->centre[k] * scale[k];
        for (size_t j = 0; scale[k] > 0 && j < layer->out; j++)
            matrix[k * layer->width + j] = given[k * layer->width + j] / scale[k];
    }
    mlp->bias = arena_alloc(mlp->pool, layer->width, sizeof(float));
    for (size_t j = 0; j < layer->out; j++) {
        double bias = layer->bias[j];
        for (size_t k = 0; k < layer->in; k++)
            bias -= (double)shift[k] * matrix[k * layer->width + j];
        mlp->bias[j] = (float)bias;
    }
    mlp->first = (nn_map){.scale = scale, .shift = shift};
    mlp->layers[0] = round_layer(mlp->pool, layer, matrix);
}

ff_rounded *ff_rounded_new(const ff_network *net, const float *centre)
{
    const ff_layer *layers = net->layers + FF_MLP;
    arena *pool = arena_new();
    ff_rounded *mlp = arena_alloc(pool, 1, sizeof *mlp);
    mlp->pool = pool;
    mlp->centre =
        memcpy(arena_alloc(pool, layers->in, sizeof(float)), centre, layers->in * sizeof(float));
    balance_first_layer(mlp, layers, ff_network_layer(net, FF_MLP));
    for (size_t i = 1; i <= net->shape.hidden.count; i++)
        mlp->layers[i] = round_layer(pool, &layers[i], ff_network_layer(net, FF_MLP + i));
    return mlp;
}

void ff_rounded_free(ff_rounded *mlp)
{
    if (mlp)
        arena_free(mlp->pool);
}

void ff_rounded_transform(const ff_network *net, ff_pass *pass, const float *rows, size_t count)
{
    const ff_rounded *mlp = net->rounded;
    const nn_map activation = {.activation = net->shape.activation};
    const float *in = rows + net->inputs_at;
    for (size_t i = 0, stride = net->stride; i <= net->shape.hidden.count; i++) {
        const nn_rounded *layer = &mlp->layers[i];
        net->kernels->round_rows(count, layer->inner, in, stride, i ? &activation : &mlp->first,
                                 pass->rounding, pass->rounded);
        net->kernels->rounded_product(count, pass->rounded, layer,
                                      i ? net->layers[FF_MLP + i].bias : mlp->bias, pass->mlp[i]);
        in = pass->mlp[i];
        stride = layer->width;
    }
}
