/* A whole trained Filterformer, and its file. tests/integration/weights_numpy.py is the same in
 * NumPy, which serving follows to about 1e-6, or in 16 bits to 0.001 deviations on average.
 *
 * The notes, in whose lists a newline ends each item:
 *     engine, layout  filterformer; 3. Layout 2 lacks guided mode, and 1 the hardswish too
 *     mode            window (window.h), horizon (horizon.c) or guided (guided.h)
 *     activation      swish, hardswish or relu
 *     system, states  a hash of the system that was learned; the states' names
 *     signals         channel:NAME for every channel, then input:NAME for some fields
 *     contexts        feature:NAME, param:NAME, age, and day_sine and day_cosine of the UTC time
 *
 * The tensors, with n states, d signals, L snapshots, R references, S scores, N encoding entries,
 * I inputs and K atoms. Times are in the model's unit, and G and J may be 0.
 *     span, gap                       scalars
 *     signals                         d x 6: step, centre, spread, level, follows, sampled
 *     contexts                        any x 5: centre, spread, gain, signal, relative
 *     reference_paths                 R x d x L; in horizon mode R x d x knots
 *     query_times, reference_times    L; knots. Horizon mode only
 *     attention.B, .b, .A, .a         S x R; S; S x S; S
 *     attention.U, .V, .C             S x L; S x d; N x Sd
 *     mlp.0.A, mlp.0.b, mlp.1.A, ...  outputs x inputs; outputs. From I + N numbers to K
 *     atoms.means, .factors, .gains   K x n; K x n^2; K x nG
 *     skip                            n x J
 *     output.anchor, .centre, .scale  n x d; n; n
 *     input.low, input.high           I
 *     rounding.centre                 I + N. If present, the MLP runs in 16 bits, less this centre
 *
 * The mode gives the snapshots Y (L x d), the distances (R) and the inputs x (I). Then:
 *     similarity = softmax(A relu(B distances + b) + a)
 *     encoding   = C vec(similarity[:, None] * (U Y + V))     vec stacks the columns
 *     w          = mlp([x, encoding]) projected onto the simplex; no activation comes last
 *     z          = skip x[:J] + sum_k w[k] (means[k] + gains[k] x[:G])
 *     Z          = sum_k w[k] factors[k]' factors[k], its diagonal times ff_diagonal_margin */
#pragma once

#include "core/base/tensors.h"
#include "core/filterformer/encoder.h"

/* With z the network's mean and Z its covariance, and y each signal's level less its centre:
 *     mean = centre + anchor y + scale z        cov = scale Z scale
 * Guided mode has guided.h's formula instead, with the anchor and centre 0 and the scale 1. */
typedef struct {
    ff_encoder *encoder;
    ff_network *net;
    double *anchor;         /* states x signals */
    double *centre, *scale; /* per state */
    float *low, *high;      /* per padded input: beyond these, a tick is unfamiliar */
    uint64_t system_hash;
} ff_weights;

/* Takes the planned encoder, which settles part of the shape. Its own arrays come from the
 * encoder's pool and are zero, but for the range, which is unbounded. */
ff_weights *ff_weights_new(ff_encoder *encoder, ff_shape shape);
void ff_weights_free(ff_weights *weights);

/* The part of the mean that does not pass through the network. */
static inline void ff_weights_base(const ff_weights *weights, const learned_view *view,
                                   double *base)
{
    const ff_encoder *e = weights->encoder;
    const double *anchor = weights->anchor;
    for (size_t i = 0; i < weights->net->shape.states; i++) {
        double sum = weights->centre[i];
        for (size_t s = 0; s < e->signal_count; s++, anchor++) {
            if (*anchor == 0)
                continue;
            double level = ff_signal_level(&e->signals[s], view) - e->signals[s].centre;
            sum += __builtin_isnan(level) ? 0 : *anchor * level;
        }
        base[i] = sum;
    }
}

tensors *ff_weights_export(const ff_weights *weights, const filterd_model_info *info);

/* NULL with *foreign set if they are sound, but name channels, states or other things that the
 * model lacks; NULL with an error if they are not. They borrow the model. */
ff_weights *ff_weights_import(const tensors *set, const filterd_model *model, bool *foreign,
                              filterd_error *error);
