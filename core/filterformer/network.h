/* The network of Definitions 1-5: pathwise attention, an MLP and geometric attention.
 *
 * It reads rows of floats laid out as
 *     distances (references) | snapshots (signals x times) | inputs | encoding
 * with each of the first parts padded, and writes the encoding itself. The MLP reads the inputs
 * and the encoding. The paper has one input, t. */
#pragma once

#include "core/learn/settings.h"
#include "core/nn/kernels.h"

typedef struct {
    size_t signals;    /* d_Y */
    size_t times;      /* N_time */
    size_t references; /* N_ref */
    size_t scores;     /* N_sim = N_pos */
    size_t encoding;   /* N */
    size_t inputs;
    size_t linear; /* the first so many inputs also reach the mean through `skip` */
    size_t gated;  /* and the first so many through each atom's own gains */
    setting_list hidden;
    size_t atoms, states;     /* N', d_X */
    nn_activation activation; /* in the MLP */
} ff_shape;

typedef enum {
    FF_B,       /* references -> scores, with b */
    FF_A,       /* scores -> scores, with a */
    FF_U,       /* times -> scores, for each signal */
    FF_V,       /* a row of scores for each signal */
    FF_C,       /* signals x scores -> encoding */
    FF_SKIP,    /* linear -> states */
    FF_MEANS,   /* a row for each atom: m, then its gains, states x gated */
    FF_FACTORS, /* a row for each atom: A, states x states */
    FF_MLP,     /* the MLP's first layer; the others follow */
    FF_MAX_LAYERS = FF_MLP + SETTING_MAX_ITEMS + 1
} ff_layer_name;

/* in x width numbers, row-major, then one more row if it has a bias. Columns from out on are 0. */
typedef struct {
    size_t in, out, width;
    bool biased;
    size_t offset; /* among the parameters */
    nn_right weights;
    const float *bias;
} ff_layer;

typedef struct ff_rounded ff_rounded;

typedef struct {
    ff_shape shape;
    const nn_kernels *kernels;
    size_t snapshots_at, inputs_at, encoding_at, stride; /* in a row */
    size_t layer_count, parameter_count;
    ff_layer layers[FF_MAX_LAYERS];
    float *parameters;
    ff_layer mix; /* what the attention weights mix: a row of FF_MEANS, then A'A's lower triangle */
    float *atoms, *packed;
    ff_rounded *rounded; /* owned; unless NULL, it runs in place of the MLP's float32 layers */
} ff_network;

/* All parameters are zero. */
ff_network *ff_network_new(const ff_shape *shape);
void ff_network_free(ff_network *net);

static inline float *ff_network_layer(const ff_network *net, size_t layer)
{
    return net->parameters + net->layers[layer].offset;
}

/* Must follow any change to the parameters. */
void ff_network_refresh(ff_network *net);

/* How many parameters are not padding, and the multiply-adds of one row's matrix products. */
size_t ff_network_size(const ff_network *net);
size_t ff_network_products(const ff_network *net);

/* What a batch leaves behind, each with a row for each tick, as wide as its layer. */
typedef struct {
    float *similarity_hidden, *similarity;
    float *position, *gated;           /* for each signal, a batch of rows */
    float *mlp[SETTING_MAX_ITEMS + 1]; /* the last holds the attention weights */
    float *slope[SETTING_MAX_ITEMS];   /* of the activations; only for training */
    float *mixed, *skip;
    float *rounded, *rounding; /* scratch of a rounded MLP */
    struct arena *pool;
} ff_pass;

ff_pass *ff_pass_new(const ff_network *net, size_t most_rows, bool training);
void ff_pass_free(ff_pass *pass);

/* The three phases. After the second, the last of pass->mlp holds the logits. */
void ff_attend(const ff_network *net, ff_pass *pass, float *rows, size_t count);
void ff_transform(const ff_network *net, ff_pass *pass, const float *rows, size_t count);
void ff_decode(const ff_network *net, ff_pass *pass, const float *rows, size_t count);

void ff_forward(const ff_network *net, ff_pass *pass, float *rows, size_t count);

/* After a pass, a row of pass->mixed starts with the mean, and has the covariance's lower triangle
 * here. */
static inline size_t ff_covariance_at(const ff_network *net)
{
    return net->layers[FF_MEANS].out;
}

/* Mixing in float32 can leave a nearly singular covariance indefinite by a few roundings for each
 * state. Multiplying its diagonal by this outweighs them. */
static inline double ff_diagonal_margin(size_t states)
{
    return 1 + 0x1p-20 * (double)(states - 1);
}

/* Row i's Gaussian: the mean, and where that triangle lies. */
const float *ff_gaussian(const ff_network *net, const ff_pass *pass, size_t i, double *mean);
