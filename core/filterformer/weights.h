/* A whole trained Filterformer, and its tensors as docs/weights.md lists them. */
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
