/* A learned state-space model and its posterior (Gassiat and Le Corff, sections 2 and 3.4).
 *
 * In standardised channels, with d states, m channels and D the gap over the typical gap:
 *
 *     x' ~ N(f(x), D diag Q)     f = x + D pace * drift([x; D - 1])
 *     y  ~ N(g(x), diag R(x))    g = emission(x),  R = floor + exp(2 lr + 6 tanh(noise(x) / 3))
 *
 * Each network is an affine map plus one tanh layer. `pace` is fixed from each channel's steps, so
 * that one learning rate suits slow and fast states. The posterior is a marginal q(x_T), the
 * filter, times backward kernels q(x_{t-1} | x_t), the smoother; training raises the ELBO. The
 * structured posterior is a cubature Kalman filter on the model itself, exact if that is linear.
 *
 * The paper's Theorem 3.1 bounds the excess risk by about (weights) T^3 / n, for n independent
 * sequences of length T. It is no guarantee here: Adam finds a local optimum, windows of one
 * recording are not independent, and f is unbounded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/model/spec.h"

#define VARIATIONAL_MAX_STATES 16
#define VARIATIONAL_MAX_HIDDEN 256
#define VARIATIONAL_HIDDEN_UNIT 4 /* serving takes hidden units this many at a time */
#define VARIATIONAL_MEMORY 24     /* numbers that the recurrent posterior remembers */

/* No network has more inputs, or more outputs. */
#define VARIATIONAL_MAX_PORTS (VARIATIONAL_MEMORY + 2 * FILTERD_MAX_CHANNELS + 32)
#define VARIATIONAL_MAX_TERMS (1 + VARIATIONAL_MAX_PORTS + VARIATIONAL_MAX_HIDDEN)

/* Q is at least this times pace^2, which keeps the ELBO bounded on noiseless data. */
#define VARIATIONAL_Q_FLOOR 1e-4

typedef enum {
    VARIATIONAL_STRUCTURED, /* marginals and kernels are derived from the model */
    VARIATIONAL_RECURRENT   /* they are bounded networks of a recurrent state, as in the paper */
} variational_posterior;

/* By variational_posterior; ends with NULL. */
extern const char *const variational_posterior_names[];

typedef struct {
    size_t states, channels;
    size_t hidden; /* units of drift and emission; 0 makes the model linear and Gaussian */
    variational_posterior posterior;
} variational_shape;

/* out = W2 [1; in; tanh(W1' [1; in])]: an affine map plus one hidden layer. */
typedef struct {
    size_t inputs, hidden, outputs;
    size_t w1; /* offset in the weights of a (1 + inputs) x hidden matrix */
    size_t w2; /* likewise, outputs x terms */
} variational_net;

typedef enum {
    VARIATIONAL_DRIFT,
    VARIATIONAL_EMISSION,
    VARIATIONAL_NOISE,
    VARIATIONAL_CELL, /* this and the next two belong to the recurrent posterior */
    VARIATIONAL_MARGINAL,
    VARIATIONAL_KERNEL,
    VARIATIONAL_NETS
} variational_net_kind;

/* How a recording's units become the model's. All of it is measured, none learned. */
typedef struct {
    double gap; /* the typical one, in seconds */
    double centre[FILTERD_MAX_CHANNELS], scale[FILTERD_MAX_CHANNELS];
    /* Standardised: the least R, and the range of the training data. */
    double floor[FILTERD_MAX_CHANNELS], low[FILTERD_MAX_CHANNELS], high[FILTERD_MAX_CHANNELS];
} variational_units;

typedef struct {
    variational_shape shape;
    variational_units units;
    /* Scales each state's drift to its steps, so that one learning rate suits slow and fast. */
    double pace[VARIATIONAL_MAX_STATES];

    variational_net nets[VARIATIONAL_NETS]; /* no outputs where the shape lacks it */
    /* Offsets in the weights. The prior's root is a packed lower triangle with its diagonal as
     * logarithms; lq and lr are logarithms of deviations. */
    size_t prior_mean, prior_root, lq, lr;
    size_t count;
    double weights[];
} variational_model;

/* All weights are zero, and paces one. Released with free(). */
variational_model *variational_model_new(const variational_shape *shape,
                                         const variational_units *units);
variational_model *variational_model_copy(const variational_model *model);

/* The length of a row of W2. */
static inline size_t variational_terms(const variational_net *net)
{
    return 1 + net->inputs + net->hidden;
}

/* A row of W2: the bias, a weight for each input, then one for each hidden unit. */
static inline double *variational_row(variational_model *model, variational_net_kind kind,
                                      size_t output)
{
    const variational_net *net = &model->nets[kind];
    return model->weights + net->w2 + output * variational_terms(net);
}

/* Whether channel k never moved in training. Such a channel is not learned: it keeps its value as
 * its mean, and says nothing of the state. */
static inline bool variational_is_flat(const variational_units *units, size_t k)
{
    return units->low[k] == units->high[k];
}

/* The entries of an n x n lower triangle, which is also where its row n would start. */
static inline size_t variational_triangle(size_t n)
{
    return n * (n + 1) / 2;
}
