/* The variational model beside the best linear one, on ticks that neither was trained on. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/tensors.h"
#include "core/variational/score.h"

typedef enum {
    RIVAL_LEARNED,    /* this engine's model without networks */
    RIVAL_STRUCTURAL, /* init's */
    RIVALS
} variational_rival;

/* Losses are -loglik in nats a tick, over the ticks that every model predicts. */
typedef struct {
    variational_shape shape;
    size_t ticks;
    size_t tail; /* of them, those that end the training recording, and which training held out */
    double loss;
    variational_bound bound;

    struct {
        size_t states; /* 0 if there is no such model */
        double loss;
        double error; /* the standard error of the difference from ours */
    } linear[RIVALS];
    variational_rival best;
} variational_comparison;

/* Notes in the weights which ticks they were trained on, so that a comparison leaves those out. */
void variational_comparison_note(tensors *weights, const variational_recording *recording,
                                 size_t trained);

/* The first `skip` ticks of each sequence are filtered but not scored. Without any tick to score
 * it succeeds, with out->ticks zero. */
bool variational_compare(const tensors *weights, const variational_recording *recording,
                         size_t skip, variational_comparison *out, filterd_error *error);

void variational_comparison_text(const variational_comparison *result, filterd_bytes *out);
void variational_comparison_json(const variational_comparison *result, filterd_bytes *out);
