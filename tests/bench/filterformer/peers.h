/* What the Filterformer's MLP is measured against. */
#pragma once

#include "core/filterformer/network.h"

/* Does about so many multiply-adds, in registers, as fast as the core can; returns how many. */
double peak_run(double products);

typedef struct onnx_mlp onnx_mlp;

/* The network's MLP for a fixed batch, on one thread, with every optimisation on and both buffers
 * bound once. Rows are not padded. Exits on failure. */
onnx_mlp *onnx_new(const ff_network *net, size_t rows, float *in, float *out);
void onnx_run(onnx_mlp *mlp);
void onnx_free(onnx_mlp *mlp);
