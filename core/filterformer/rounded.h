/* The MLP with its products in 16-bit integers, for serving. */
#pragma once

#include "core/filterformer/network.h"

struct ff_rounded {
    nn_rounded layers[SETTING_MAX_ITEMS + 1];
    float *centre; /* inputs are rounded about it, so that what never varies takes up no digits */
    nn_map first;  /* takes it off, */
    float *bias;   /* and the first layer's bias puts it back */
    struct arena *pool;
};

/* Copies the network's present MLP, and the centre. */
ff_rounded *ff_rounded_new(const ff_network *net, const float *centre);
void ff_rounded_free(ff_rounded *mlp);

/* As ff_transform, for a network that has one. */
void ff_rounded_transform(const ff_network *net, ff_pass *pass, const float *rows, size_t count);
