#include "core/engine/history.h"

#include <stdlib.h>

enum {
    /* Ticks between snapshots where late ones may land: the most that one replays in vain. */
    LATE_SPACING = 32,
    /* The most ticks that `late` keeps where the model gives no `history`. */
    MOST_WITHIN_LATE = 1000000,
    /* Bytes of ticks that take a millisecond to move. */
    LONG_LOG = 4 << 20
};

typedef struct history {
    filterd_bytes log; /* records; those before `skipped` are no longer wanted */
    size_t skipped, count;
    /* The first is at position 0. Those past `used` keep their buffers for reuse. */
    history_snapshot *snapshots;
    size_t used, allocated;
} history;

static size_t record_size(const filterd_stream *stream)
{
    return sizeof(history_tick) + stream->model->info.fields * sizeof(double);
}

size_t history_count(const filterd_stream *stream)
{
    return stream->history ? stream->history->count : 0;
}

const history_tick *history_at(const filterd_stream *stream, size_t position)
{
    const history *h = stream->history;
    return (const history_tick *)(h->log.data + (h->skipped + position) * record_size(stream));
}

const history_snapshot *history_before(const filterd_stream *stream, size_t position)
{
    const history_snapshot *snapshot = stream->history->snapshots + stream->history->used - 1;
    while (snapshot->position > position)
        snapshot--;
    return snapshot;
}

void history_drop(filterd_stream *stream)
{
    history *h = stream->history;
    if (!h)
        return;
    for (size_t i = 0; i < h->allocated; i++)
        filterd_bytes_free(&h->snapshots[i].state);
    filterd_bytes_free(&h->log);
    free(h->snapshots);
    free(h);
    stream->history = NULL;
}

/* The buffer for a new last snapshot, or NULL. */
static filterd_bytes *add_snapshot(history *h, size_t position, int64_t newest)
{
    if (h->used == h->allocated) {
        history_snapshot *more = reallocarray(h->snapshots, h->allocated + 1, sizeof *more);
        if (!more)
            return NULL;
        h->snapshots = more;
        more[h->allocated++] = (history_snapshot){0};
    }
    history_snapshot *snapshot = &h->snapshots[h->used++];
    snapshot->position = position;
    snapshot->newest = newest;
    snapshot->state.size = 0;
    return &snapshot->state;
}

static void swap_snapshots(history *h, size_t a, size_t b)
{
    history_snapshot held = h->snapshots[a];
    h->snapshots[a] = h->snapshots[b];
    h->snapshots[b] = held;
}

/* Closes up in one pass, however many go. Their buffers end up past `used`. */
static void remove_snapshots(history *h, size_t from, size_t to)
{
    for (size_t k = to; from < to && k < h->used; k++)
        swap_snapshots(h, k - (to - from), k);
    h->used -= to - from;
}

size_t history_late_limit(const filterd_model *model)
{
    const filterd_spec *spec = model->info.spec;
    return spec->late && spec->history < 0 ? MOST_WITHIN_LATE : model->tick_limit;
}

/* The ticks that are kept however old they are: none, if they are kept only for `late`. */
static size_t kept_by_count(const filterd_model *model)
{
    bool asked = model->info.spec->history >= 0 || model->info.history != model->tick_limit;
    return asked || model->lags ? model->info.history : 0;
}

/* Elsewhere snapshots only let the start of the log go. */
static size_t wide_spacing(const filterd_stream *stream)
{
    size_t half = kept_by_count(stream->model) / 2;
    return half > LATE_SPACING ? half : LATE_SPACING;
}

static bool snapshot_is_due(const filterd_stream *stream, size_t position)
{
    const history *h = stream->history;
    size_t spacing = stream->model->info.spec->late ? LATE_SPACING : wide_spacing(stream);
    return !h->used || position >= h->snapshots[h->used - 1].position + spacing;
}

/* Whether no late tick can come before a snapshot. */
static bool is_settled(const filterd_stream *stream, const history_snapshot *snapshot)
{
    return (uint64_t)stream->head.newest - (uint64_t)snapshot->newest >=
               (uint64_t)stream->model->info.spec->late ||
           stream->history->count - snapshot->position >= history_late_limit(stream->model);
}

/* The first snapshot that is still needed. */
static size_t first_needed(const filterd_stream *stream)
{
    const history *h = stream->history;
    size_t k = 0;
    while (k + 1 < h->used && is_settled(stream, &h->snapshots[k + 1]) &&
           h->count - h->snapshots[k + 1].position >= kept_by_count(stream->model))
        k++;
    return k;
}

static bool closes_up(size_t skipped, size_t count)
{
    return skipped > count / 4;
}

void history_trim(filterd_stream *stream)
{
    history *h = stream->history;
    size_t kept = 1, k = 1;
    for (; k + 1 < h->used && is_settled(stream, &h->snapshots[k + 1]); k++)
        if (h->snapshots[k + 1].position - h->snapshots[kept - 1].position > wide_spacing(stream))
            swap_snapshots(h, kept++, k);
    remove_snapshots(h, kept, k);

    size_t first = first_needed(stream), gone = h->snapshots[first].position;
    remove_snapshots(h, 0, first);
    for (k = 0; gone && k < h->used; k++)
        h->snapshots[k].position -= gone;
    h->skipped += gone;
    h->count -= gone;
    if (closes_up(h->skipped, h->count)) {
        h->log.size = h->count * record_size(stream);
        memmove(h->log.data, history_at(stream, 0), h->log.size);
        h->skipped = 0;
    }
}

size_t history_to_move(const filterd_stream *stream)
{
    const history *h = stream->history;
    if (!h || h->log.size < LONG_LOG)
        return 0;
    size_t gone = h->snapshots[first_needed(stream)].position;
    return closes_up(h->skipped + gone, h->count - gone) ? (h->count - gone) * record_size(stream)
                                                         : 0;
}

bool history_may_be_long(const filterd_model *model)
{
    size_t late = model->info.spec->late ? history_late_limit(model) : 0;
    size_t most = late > model->info.history ? late : model->info.history;
    return most > LONG_LOG / (sizeof(history_tick) + model->info.fields * sizeof(double));
}

size_t history_bytes(const filterd_stream *stream)
{
    const history *h = stream->history;
    return h ? h->log.size + h->allocated * h->snapshots[0].state.size : 0;
}

bool history_reserve(filterd_stream *stream)
{
    stream->history->log.failed = false;
    return filterd_bytes_reserve(&stream->history->log, record_size(stream)) != NULL;
}

static void add_tick(filterd_stream *stream, size_t position, int64_t t, uint64_t seq,
                     const double *values)
{
    history *h = stream->history;
    size_t size = record_size(stream);
    history_tick *tick = (history_tick *)history_at(stream, position);
    if (position < h->count)
        memmove((char *)tick + size, tick, (h->count - position) * size);
    tick->t = t;
    tick->seq = seq;
    memcpy(tick->values, values, size - sizeof *tick);
    h->log.size += size;
    h->count++;
}

static bool take_snapshot(history *h, size_t position, const filterd_stream *state)
{
    filterd_bytes *saved = add_snapshot(h, position, state->head.newest);
    if (!saved)
        return false;
    saved->failed = false;
    stream_save_live(state, saved);
    h->used -= saved->failed;
    return !saved->failed;
}

void history_mark(filterd_stream *stream, size_t position, const filterd_stream *state)
{
    /* Without it a replay only starts earlier. */
    if (snapshot_is_due(stream, position))
        take_snapshot(stream->history, position, state);
}

void history_append(filterd_stream *stream, int64_t t, const double *values)
{
    if (!stream->history && !(stream->history = calloc(1, sizeof(history))))
        return;
    history *h = stream->history;
    bool due = snapshot_is_due(stream, h->count);
    if ((due && !take_snapshot(h, h->count, stream)) || !history_reserve(stream)) {
        history_drop(stream);
        return;
    }
    if (due)
        history_trim(stream);
    add_tick(stream, h->count, t, stream->head.seq + 1, values);
}

void history_insert(filterd_stream *stream, size_t position, int64_t t, const double *values)
{
    history *h = stream->history;
    h->used = (size_t)(history_before(stream, position) - h->snapshots) + 1;
    add_tick(stream, position, t, stream->head.seq, values);
}

void history_take_back(filterd_stream *stream, size_t position)
{
    history *h = stream->history;
    size_t size = record_size(stream);
    h->used = (size_t)(history_before(stream, position) - h->snapshots) + 1;
    h->log.size -= size;
    memmove((history_tick *)history_at(stream, position), history_at(stream, position + 1),
            (--h->count - position) * size);
}

filterd_stream *history_restore(const filterd_model *model, const history_snapshot *snapshot)
{
    filterd_stream *stream = filterd_stream_new(model, NULL);
    bytes_reader in = {snapshot->state.data, snapshot->state.size, false};
    if (stream && stream_load_live(stream, &in))
        return stream;
    filterd_stream_free(stream);
    return NULL;
}

void history_carry(filterd_stream *to, const filterd_stream *from, history_converter *convert,
                   const void *context)
{
    const history *old = from->history;
    if (!old || !to->model->info.history || !(to->history = calloc(1, sizeof(history))))
        return;
    history *h = to->history;
    filterd_bytes_append(&h->log, history_at(from, 0), old->count * record_size(from));
    h->count = old->count;
    bool whole = !h->log.failed;
    for (size_t k = 0; whole && k < old->used; k++) {
        filterd_stream *state = history_restore(from->model, &old->snapshots[k]);
        filterd_stream *converted = state ? convert(state, context) : NULL;
        whole = converted && take_snapshot(h, old->snapshots[k].position, converted);
        filterd_stream_free(converted);
        filterd_stream_free(state);
    }
    /* A late tick that follows all of these must not have them filtered under the new model. */
    if (whole && history_before(from, old->count)->position < old->count)
        whole = take_snapshot(h, h->count, to);
    if (!whole)
        history_drop(to);
}

bool history_copy(filterd_stream *to, const filterd_stream *from, size_t ticks)
{
    const history *old = from->history;
    if (!old || !ticks)
        return true;
    history *h = to->history = calloc(1, sizeof(history));
    if (!h)
        return false;
    const history_snapshot *first =
        history_before(from, ticks < old->count ? old->count - ticks : 0);
    h->count = old->count - first->position;
    filterd_bytes_append(&h->log, history_at(from, first->position), h->count * record_size(from));
    bool whole = !h->log.failed;
    for (const history_snapshot *at = first; whole && at < old->snapshots + old->used; at++) {
        filterd_bytes *state = add_snapshot(h, at->position - first->position, at->newest);
        if (state)
            filterd_bytes_append(state, at->state.data, at->state.size);
        whole = state && !state->failed;
    }
    return whole;
}

void history_save(const filterd_stream *stream, filterd_bytes *out)
{
    const history *h = stream->history;
    filterd_bytes_u64(out, history_count(stream));
    if (!h)
        return;
    filterd_bytes_append(out, history_at(stream, 0), h->count * record_size(stream));
    filterd_bytes_u64(out, h->used);
    for (const history_snapshot *snapshot = h->snapshots; snapshot < h->snapshots + h->used;
         snapshot++) {
        filterd_bytes_u64(out, snapshot->position);
        filterd_bytes_u64(out, (uint64_t)snapshot->newest);
        filterd_bytes_u64(out, snapshot->state.size);
        filterd_bytes_append(out, snapshot->state.data, snapshot->state.size);
    }
}

static bool load_snapshot(history *h, bytes_reader *in)
{
    uint64_t position = bytes_read_u64(in), newest = bytes_read_u64(in), size = bytes_read_u64(in);
    const uint8_t *data = bytes_take(in, size);
    bool in_order = h->used ? position > h->snapshots[h->used - 1].position : position == 0;
    filterd_bytes *state = data && in_order && position <= h->count
                               ? add_snapshot(h, position, (int64_t)newest)
                               : NULL;
    if (state)
        filterd_bytes_append(state, data, size);
    return state && !state->failed;
}

bool history_load(filterd_stream *stream, bytes_reader *in)
{
    uint64_t count = bytes_read_u64(in);
    if (!count)
        return true;
    if (count > in->size / record_size(stream) || !(stream->history = calloc(1, sizeof(history))))
        return false;
    history *h = stream->history;
    size_t size = count * record_size(stream);
    filterd_bytes_append(&h->log, bytes_take(in, size), size);
    h->count = count;
    for (uint64_t left = bytes_read_u64(in); left > 0; left--)
        if (!load_snapshot(h, in))
            return false;
    return h->used && !h->log.failed;
}
