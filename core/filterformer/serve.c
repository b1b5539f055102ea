#include "core/filterformer/serve.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "core/base/memory.h"
#include "core/filterformer/filterformer.h"
#include "core/filterformer/guided.h"
#include "core/model/compiled.h"

typedef struct {
    filter base;
    ff_weights *weights;
} engine;

typedef struct {
    const ff_weights *weights;
    filterd_engine_layout layout;
    size_t state_at;
    ff_pass *pass;
    size_t count;
    filterd_estimate *waiting[FF_BLOCK];
    float *rows;
    ff_guide_work *guide; /* these two in guided mode */
    double *decoding;
} work;

static void *work_new(const filter *base, const filterd_model *model)
{
    work *w = memory_new(1, sizeof *w);
    w->weights = ((const engine *)base)->weights;
    w->layout = filterd_model_describe(model)->layout.engine[FILTERD_FILTERFORMER];
    w->state_at = base->state_at;
    w->pass = ff_pass_new(w->weights->net, FF_BLOCK, false);
    w->rows = memory_new(FF_BLOCK * w->weights->net->stride, sizeof(float));
    const ff_guide *guide = w->weights->encoder->guide;
    if (guide) {
        w->guide = ff_guide_work_new(guide);
        w->decoding = memory_new(4 * guide->states * guide->states, sizeof(double));
    }
    return w;
}

static void work_free(void *scratch)
{
    work *w = scratch;
    ff_pass_free(w->pass);
    ff_guide_work_free(w->guide);
    free(w->decoding);
    free(w->rows);
    free(w);
}

/* Each estimate's mean already holds the part that bypasses the network. */
static inline __attribute__((always_inline)) void write_estimates(size_t n, const work *w,
                                                                  const bool *unfamiliar)
{
    const ff_network *net = w->weights->net;
    const double *scale = w->weights->scale, margin = ff_diagonal_margin(n);
    const float *z = w->pass->mixed;
    for (size_t row = 0; row < w->count; row++, z += net->mix.width) {
        filterd_estimate *out = w->waiting[row];
        double *mean = out->values + w->layout.mean, *cov = out->values + w->layout.cov;
        const float *lower = z + ff_covariance_at(net);
        for (size_t i = 0; i < n; i++) {
            mean[i] += scale[i] * z[i];
            for (size_t j = 0; j < i; j++)
                cov[i * n + j] = cov[j * n + i] = scale[i] * scale[j] * *lower++;
            cov[i * n + i] = scale[i] * scale[i] * margin * *lower++;
        }
        out->engines |= 1U << FILTERD_FILTERFORMER;
        out->flags |= unfamiliar[row] * FILTERD_FLAG_UNFAMILIAR;
    }
}

/* Each estimate holds the guide's mean and factor. Where the network meets what it was not trained
 * on, the guide is the safer answer, unless it is one that gets lost. */
static void correct_estimates(const work *w, const bool *unfamiliar)
{
    const ff_network *net = w->weights->net;
    const ff_guide *guide = w->weights->encoder->guide;
    const float *z = w->pass->mixed;
    for (size_t row = 0; row < w->count; row++, z += net->mix.width) {
        filterd_estimate *out = w->waiting[row];
        ff_guided_decode(guide, unfamiliar[row] && !guide->gets_lost ? NULL : z,
                         z + ff_covariance_at(net), out->values + w->layout.mean,
                         out->values + w->layout.cov, w->decoding);
        out->flags |= unfamiliar[row] * FILTERD_FLAG_UNFAMILIAR;
    }
}

static void flush(void *scratch)
{
    work *w = scratch;
    const ff_weights *weights = w->weights;
    const ff_network *net = weights->net;
    if (!w->count)
        return;
    bool unfamiliar[FF_BLOCK];
    ff_encoder_finish(weights->encoder, net, w->rows, w->count);
    net->kernels->outside(w->count, nn_padded(net->shape.inputs), w->rows + net->inputs_at,
                          net->stride, weights->low, weights->high, unfamiliar);
    ff_forward(net, w->pass, w->rows, w->count);
    if (w->guide)
        correct_estimates(w, unfamiliar);
    else if (net->shape.states == 1)
        write_estimates(1, w, unfamiliar);
    else
        write_estimates(net->shape.states, w, unfamiliar);
    w->count = 0;
}

/* These two return whether the estimate, which may be NULL, waits for the row. */
static bool step(work *w, void *state, const learned_view *view, float *row, filterd_estimate *out)
{
    const ff_weights *weights = w->weights;
    uint32_t flags = ff_encoder_step(weights->encoder, weights->net, state, view, row);
    if (!out)
        return false;
    out->flags |= flags;
    if (flags & FILTERD_FLAG_PAST_HORIZON)
        return false;
    ff_weights_base(weights, view, out->values + w->layout.mean);
    return true;
}

static bool step_guided(work *w, void *state, const learned_view *view, float *row,
                        filterd_estimate *out)
{
    size_t n = w->layout.states;
    double *mean = out ? out->values + w->layout.mean : w->decoding;
    ff_frame frame = {.mean = mean, .factor = mean + n};
    uint32_t flags =
        ff_guided_step(w->weights->encoder, w->weights->net, w->guide, state, view, row, &frame);
    if (!out)
        return false;
    out->flags |= flags;
    out->engines |= 1U << FILTERD_FILTERFORMER;
    if (!frame.determined)
        memcpy(mean, frame.law, (n + n * n) * sizeof *mean);
    return frame.determined;
}

static void commit(void *scratch, filter_block *block)
{
    work *w = scratch;
    for (size_t k = 0; k < block->count; k++) {
        if (block->refused >> k & 1)
            continue;
        learned_view view = learned_view_of(block, k);
        void *state = block->data[k] + w->state_at;
        float *row = w->rows + w->count * w->weights->net->stride;
        filterd_estimate *out = block->quiet ? NULL : &block->out[k];
        if (w->guide ? step_guided(w, state, &view, row, out) : step(w, state, &view, row, out))
            w->waiting[w->count++] = out;
        if (w->count == FF_BLOCK)
            flush(w);
    }
}

static void engine_free(filter *base)
{
    ff_weights_free(((engine *)base)->weights);
    free(base);
}

static uint64_t hash_numbers(uint64_t hash, const double *numbers, size_t count)
{
    return XXH3_64bits_withSeed(numbers, count * sizeof *numbers, hash);
}

/* Of all that the meaning of a stream's state depends on. */
static uint64_t state_layout(const ff_encoder *e)
{
    double sizes[] = {e->horizon, e->span, e->gap, (double)e->times, (double)e->state_bytes};
    uint64_t hash = hash_numbers(0, sizes, COUNT_OF(sizes));
    for (const ff_signal *s = e->signals; s < e->signals + e->signal_count; s++)
        hash =
            hash_numbers(hash, (double[]){s->is_input, (double)s->index, s->step, s->sampled}, 4);
    for (const ff_context *c = e->contexts; c < e->contexts + e->context_count; c++)
        hash = hash_numbers(hash, (double[]){c->kind, (double)c->index, c->centre, c->spread}, 4);
    const ff_guide *guide = e->guide;
    if (guide) {
        hash = hash_numbers(hash, (double[]){guide->alone}, 1);
        hash = hash_numbers(hash, guide->innovation, guide->channels);
        hash = XXH3_64bits_withSeed(guide->of_state, guide->states * sizeof(ff_guide_state), hash);
        for (size_t i = 0; i < guide->coefficient_count; i++) {
            const ff_coefficient *c = &guide->coefficients[i];
            hash = hash_numbers(hash, (double[]){(double)c->at, c->centre, c->spread}, 3);
        }
    }
    if (!e->horizon)
        return hash;
    hash = hash_numbers(hash_numbers(hash, e->query_times, e->times), e->knot_times, e->knots);
    return XXH3_64bits_withSeed(e->paths,
                                e->references * e->signal_count * e->knots * sizeof(float), hash);
}

filter *ff_engine_new(ff_weights *weights)
{
    static const filter_methods methods = {.free = engine_free,
                                           .work_new = work_new,
                                           .work_free = work_free,
                                           .commit = commit,
                                           .flush = flush};
    engine *made = memory_new(1, sizeof *made);
    const ff_guide *guide = weights->encoder->guide;
    made->weights = weights;
    made->base = (filter){.methods = &methods,
                          .states = guide ? guide->states : weights->net->shape.states,
                          .tick_ns = 0.1 * (double)weights->net->parameter_count,
                          .state_bytes = weights->encoder->state_bytes,
                          .state_layout = state_layout(weights->encoder),
                          .system_hash = weights->system_hash};
    return &made->base;
}

bool filterformer_attach(filterd_model *model, const tensors *set, filterd_error *error)
{
    bool foreign;
    ff_weights *weights = ff_weights_import(set, model, &foreign, error);
    if (weights || foreign)
        filter_attach(model, FILTERD_FILTERFORMER, weights ? ff_engine_new(weights) : NULL);
    return weights || foreign;
}

filterd_model *filterformer_guide_alone(const filterd_model *model)
{
    const engine *served = (const engine *)model->filters[FILTERD_FILTERFORMER];
    if (!served || !served->weights->encoder->guide)
        return NULL;
    tensors *set = ff_weights_export(served->weights, &model->info);
    filterd_model *copy = filterd_model_new(model->info.spec, NULL, NULL);
    bool foreign;
    ff_weights *weights = copy ? ff_weights_import(set, copy, &foreign, NULL) : NULL;
    tensors_free(set);
    if (!weights) {
        filterd_model_release(copy);
        return NULL;
    }
    weights->encoder->guide->alone = true;
    filter_attach(copy, FILTERD_FILTERFORMER, ff_engine_new(weights));
    return copy;
}
