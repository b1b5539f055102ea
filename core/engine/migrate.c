/* Carries a stream from one model to the next, by name. */

#include <math.h>

#include "core/engine/adapt.h"
#include "core/engine/history.h"
#include "core/path/feature.h"

static bool same(filterd_text a, filterd_text b)
{
    return strcmp(a.text, b.text) == 0;
}

/* Where the old model has the name, or its count. */
static size_t find(size_t count, const char *const *names, const char *name)
{
    size_t i = 0;
    while (i < count && strcmp(names[i], name) != 0)
        i++;
    return i;
}

static bool same_names(const filterd_model_info *old, const filterd_model_info *new)
{
    if (old->states != new->states || old->channels != new->channels)
        return false;
    for (size_t i = 0; i < new->states; i++)
        if (!same(old->spec->state.items[i], new->spec->state.items[i]))
            return false;
    for (size_t j = 0; j < new->channels; j++)
        if (find(old->channels, old->channel_names, new->channel_names[j]) != j)
            return false;
    return true;
}

static void carry_inputs(filterd_stream *to, const filterd_stream *from)
{
    const filterd_spec *old = from->model->info.spec, *new = to->model->info.spec;
    for (size_t i = 0; i < new->fields.count; i++)
        for (size_t k = 0; k < old->fields.count; k++)
            if (same(new->fields.items[i], old->fields.items[k]) && !isnan(from->data[k]))
                to->data[i] = from->data[k];
}

static void carry_alarms(filterd_stream *to, const filterd_stream *from)
{
    const filterd_pairs *old = &from->model->info.spec->alarms,
                        *new = &to->model->info.spec->alarms;
    to->head.alarms = 0;
    for (size_t i = 0; i < new->count; i++)
        for (size_t k = 0; k < old->count; k++)
            if (same(new->items[i].name, old->items[k].name)) {
                to->head.alarms |= (from->head.alarms >> k & 1) << i;
                if (from->model->timed_alarms && to->model->timed_alarms)
                    memcpy(to->data + to->model->stream.held_since + i,
                           from->data + from->model->stream.held_since + k, sizeof(stream_time));
            }
}

static bool carry_feature(filterd_stream *to, const filterd_stream *from, size_t i)
{
    const filterd_model *old = from->model, *new = to->model;
    const model_feature *feature = &new->features[i];
    bool lag = feature->kind == FILTERD_FEATURE_LAG;
    double *value = to->data + new->path.features + i;
    for (size_t k = 0; k < old->info.features; k++)
        if (same(old->info.spec->features[k].name, new->info.spec->features[i].name) &&
            old->features[k].kind == feature->kind &&
            old->features[k].of_state == feature->of_state &&
            old->features[k].source == feature->source) {
            *value = from->data[old->path.features + k];
            return !lag || lag_copy(&to->lags[feature->line], &from->lags[old->features[k].line]);
        }

    double last = feature->of_state ? NAN : to->data[new->path.last + feature->source];
    if (isnan(last) && !feature_of_innovations(feature->kind))
        return true;
    *value = feature_start(feature->kind, last);
    if (lag && !lag_reserve(&to->lags[feature->line]))
        return false;
    if (lag)
        lag_push(&to->lags[feature->line], to->head.age, last, 0, 0);
    return true;
}

/* Between `path` and `samples` only the law of X can go on. */
static bool carry_marginal(filterd_stream *to, const filterd_stream *from)
{
    size_t states = to->model->info.states;
    arena *pool = arena_new();
    belief old = belief_new(from->model->system.n, pool),
           new = belief_new(to->model->system.n, pool);
    double *cov = arena_alloc(pool, old.n * old.n, sizeof *cov);
    memcpy(old.law, from->data + from->model->stream.law, system_law_size(old.n) * sizeof(double));
    belief_covariance(&old, cov);
    for (size_t i = 1; i < states; i++)
        memmove(cov + i * states, cov + i * old.n, states * sizeof *cov);
    bool carried = !from->head.rank && belief_set(&new, states, old.law, cov);
    memcpy(to->data + to->model->stream.law, new.law, system_law_size(new.n) * sizeof(double));
    arena_free(pool);
    return carried;
}

static bool carry_law(filterd_stream *to, const filterd_stream *from)
{
    const filterd_model *old = from->model, *new = to->model;
    size_t n = new->system.n;
    if (!new->info.has_reference) {
        to->head.rank = 0;
        return true;
    }
    if (!old->info.has_reference || (from->head.rank && !new->diffuse_prior))
        return false;
    /* A law that doubles cannot hold goes on whole, or not at all. */
    const filter_methods *methods = new->filters[FILTERD_REFERENCE]->methods;
    if (from->spill && old->system.n == n && methods == old->filters[FILTERD_REFERENCE]->methods)
        stream_set_spill(to, filter_spill_new(from->spill->data, from->spill->size));
    if (from->spill && !to->spill)
        return false;
    if (old->system.n != n)
        return carry_marginal(to, from);
    memcpy(to->data + new->stream.law, from->data + old->stream.law,
           system_law_size(n) * sizeof(double));
    memcpy(to->data + new->stream.diffuse, from->data + old->stream.diffuse,
           from->head.rank * n * sizeof(double));
    return true;
}

static void carry_filters(filterd_stream *to, const filterd_stream *from)
{
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        const filter *old = from->model->filters[kind], *new = to->model->filters[kind];
        if (old && new && old->state_layout == new->state_layout &&
            old->state_bytes == new->state_bytes)
            memcpy(to->data + new->state_at, from->data + old->state_at, new->state_bytes);
    }
}

/* So that `get` still answers before the next tick. */
static void carry_last(filterd_stream *to, const filterd_stream *from)
{
    const filterd_model_info *old = &from->model->info, *new = &to->model->info;
    const double *source = from->data + from->model->stream.last;
    double *values = to->data + to->model->stream.last;
    to->last = from->last;
    to->last.alarms = to->head.alarms;
    to->last.alarms_changed = 0;
    to->last.carried = true;
    memcpy(to->last.hash, filterd_stream_last_hash(from), FILTERD_HASH_SIZE);
    for (size_t i = 0; i < new->layout.size; i++)
        values[i] = i < new->channels ? source[i] : NAN;

    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        const filterd_engine_layout *a = &old->layout.engine[kind], *b = &new->layout.engine[kind];
        size_t m = new->channels, size = b->states + b->states * b->states;
        size += (b->innovation ? m + 2 : 0) + (a->w2 && b->w2) + (b->denoised_mean ? m + m * m : 0);
        if (b->states && a->states == b->states)
            memcpy(values + b->mean, source + a->mean, size * sizeof *values);
        else
            to->last.engines &= ~(1U << kind);
    }
    for (size_t i = 0; i < new->outputs; i++)
        for (size_t k = 0; k < old->outputs; k++)
            if (same(new->spec->outputs.items[i].name, old->spec->outputs.items[k].name))
                values[new->layout.out + i] = source[old->layout.out + k];
}

static bool lacks_a_value(const filterd_stream *stream)
{
    for (size_t i = 0; i < stream->model->path.features; i++)
        if (stream->model->needed[i] && isnan(stream->data[i]))
            return true;
    return false;
}

static void start_again(filterd_stream *stream)
{
    if (stream->head.phase != PHASE_NEW)
        stream->head.owed_flags |= FILTERD_FLAG_RESET;
    stream->head.phase = PHASE_NEW;
    stream->head.rank = 0;
}

typedef struct {
    const filterd_model *model;
    const char *key;
} destination;

/* All but the history. */
static filterd_stream *migrate_live(const filterd_stream *stream, const destination *to)
{
    const filterd_model *model = to->model;
    const char *key = to->key;
    filterd_stream *next = filterd_stream_new(model, key);
    if (!next)
        return NULL;
    const filterd_model *old = stream->model;
    next->head = stream->head;
    next->head.spilled = false;
    carry_inputs(next, stream);
    carry_alarms(next, stream);
    adapt_carry(next, stream);
    if (!same_names(&old->info, &model->info)) {
        start_again(next);
        return next;
    }

    size_t m = model->info.channels;
    memcpy(next->data + model->path.last, stream->data + old->path.last, m * sizeof(double));
    memcpy(stream_read_at(next), stream_read_at(stream), m * sizeof(stream_time));
    if (counts_strikes(old) && counts_strikes(model))
        memcpy(next->data + model->stream.strikes, stream->data + old->stream.strikes,
               m * sizeof(double));
    carry_last(next, stream);
    if (stream->head.phase == PHASE_NEW || !carry_law(next, stream)) {
        start_again(next);
        return next;
    }
    for (size_t i = 0; i < model->info.features; i++)
        if (!carry_feature(next, stream, i)) {
            filterd_stream_free(next);
            return NULL;
        }
    carry_filters(next, stream);
    stream_recall_givens(next);
    next->head.phase = lacks_a_value(next) ? PHASE_RESUMING : PHASE_RUNNING;
    return next;
}

/* A snapshot that would start again is of no use. */
static filterd_stream *migrate_snapshot(const filterd_stream *state, const void *context)
{
    filterd_stream *next = migrate_live(state, context);
    if (!next || next->head.phase == state->head.phase)
        return next;
    filterd_stream_free(next);
    return NULL;
}

static bool same_fields(const filterd_texts *old, const filterd_texts *new)
{
    for (size_t i = 0; old->count == new->count &&i < new->count; i++)
        if (!same(old->items[i], new->items[i]))
            return false;
    return old->count == new->count;
}

filterd_stream *filterd_stream_migrate(const filterd_stream *stream, const filterd_model *model,
                                       const char *key)
{
    const destination to = {model, key};
    filterd_stream *next = migrate_live(stream, &to);
    if (next && next->head.phase == PHASE_RUNNING &&
        same_fields(&stream->model->info.spec->fields, &model->info.spec->fields))
        history_carry(next, stream, migrate_snapshot, &to);
    return next;
}
