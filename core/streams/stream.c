#include "core/streams/stream.h"

#include <stdlib.h>

#include "core/engine/rollback.h"

/* Format 1 is the ids and then the state, so it begins with a count of at most STREAM_MAX_SOURCES.
 * Later formats begin with their number in the upper half of that word. Format 2 goes on with the
 * time since the last reading, the points and the undo, and then ends as format 1 does. */
#define SAVE_FORMAT 2

/* Points that are too late to be accepted again are remembered only to call them duplicates. All
 * streams share so many, at 16 to 24 bytes each. */
#define SPARE_POINTS (1 << 20)
#define MOST_SPARE_POINTS 16384 /* of one stream: more than a sender's batch */

#define LONGEST_IDLE (INT64_MAX / 4) /* that is loaded, so that clocks cannot overflow */

/* The key picks the stream's own parameters. */
static const char *key_of(const named_stream *stream)
{
    const char *dot = strchr(stream->name, '.');
    return dot ? dot + 1 : NULL;
}

bool named_stream_init(named_stream *self, const filterd_model *model, int64_t now)
{
    self->heard = now;
    self->state = filterd_stream_new(model, key_of(self));
    return self->state != NULL;
}

void named_stream_drop_undo(named_stream *self)
{
    if (!self->undo)
        return;
    filterd_stream_free(self->undo->state);
    filterd_bytes_free(&self->undo->ticks);
    free(self->undo);
    self->undo = NULL;
}

void named_stream_release(named_stream *self)
{
    named_stream_drop_undo(self);
    filterd_stream_free(self->state);
    stream_ids_free(&self->ids);
}

size_t named_stream_bytes(const named_stream *self)
{
    const filterd_stream *kept = self->undo ? self->undo->state : NULL;
    return filterd_stream_bytes(self->state) + (kept ? filterd_stream_bytes(kept) : 0);
}

void named_stream_swap(named_stream *a, named_stream *b)
{
    const size_t start = offsetof(named_stream, ids), end = offsetof(named_stream, name_size);
    char held[sizeof(named_stream)];
    memcpy(held, (char *)a + start, end - start);
    memcpy((char *)a + start, (char *)b + start, end - start);
    memcpy((char *)b + start, held, end - start);
}

/* The earliest time that the engine accepts after a tick at `newest`. */
static int64_t earliest(const filterd_model_info *info, int64_t newest)
{
    int64_t since;
    return __builtin_sub_overflow(newest, info->spec->late, &since) ? INT64_MIN : since;
}

static size_t tick_size(const filterd_model_info *info)
{
    return sizeof(int64_t) + info->fields * sizeof(double);
}

static void close_undo(stream_undo *undo)
{
    undo->closed = true;
    filterd_bytes_free(&undo->ticks);
}

bool named_stream_remember(named_stream *self, const filterd_model_info *info, int64_t t,
                           const double *values, const stream_id *id, size_t streams)
{
    stream_undo *undo = self->undo;
    if (undo && undo->state && !undo->closed) {
        filterd_bytes_append(&undo->ticks, &t, sizeof t);
        filterd_bytes_append(&undo->ticks, values, info->fields * sizeof *values);
        if (undo->ticks.failed || undo->ticks.size > STREAM_UNDO_TICKS * tick_size(info))
            close_undo(undo);
    }
    if (!id || !stream_id_is_point(id))
        return !id || stream_ids_set(&self->ids, id);
    size_t spare = SPARE_POINTS / (streams + SPARE_POINTS / MOST_SPARE_POINTS) + 1;
    return stream_ids_add_point(&self->ids, t, values, info->fields, earliest(info, t), spare);
}

int64_t named_stream_time_left(const named_stream *self, int64_t limit, int64_t now)
{
    int64_t quiet = now > self->heard ? now - self->heard : 0;
    return !limit ? INT64_MAX : quiet < limit ? limit - quiet : 0;
}

int64_t named_stream_time_to_expiry(const named_stream *self, int64_t expire, int64_t now)
{
    int64_t left = named_stream_time_left(self, expire, now);
    return self->undo && self->undo->until - now > left ? self->undo->until - now : left;
}

void named_stream_reset(named_stream *self)
{
    filterd_stream_reset(self->state);
    stream_ids_forget_points(&self->ids);
    named_stream_drop_undo(self);
}

static bool same_texts(const filterd_texts *a, const filterd_texts *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->items[i].text, b->items[i].text) != 0)
            return false;
    return a->count == b->count;
}

bool stream_models_agree(const filterd_model_info *a, const filterd_model_info *b)
{
    for (size_t i = 0; a->channels == b->channels && i < a->channels; i++)
        if (strcmp(a->channel_names[i], b->channel_names[i]) != 0)
            return false;
    return a->channels == b->channels && a->has_reference == b->has_reference &&
           same_texts(&a->spec->state, &b->spec->state);
}

/* A new state that goes on from this one under the model. Under the same hash nothing at all may
 * change, since the journal does not tell two loads of the same files apart. */
static filterd_stream *state_under(const named_stream *self, const filterd_stream *state,
                                   const filterd_model *model)
{
    if (strcmp(filterd_model_describe(filterd_stream_model(state))->hash,
               filterd_model_describe(model)->hash) != 0)
        return filterd_stream_migrate(state, model, key_of(self));
    filterd_bytes saved = {0};
    filterd_stream_save(state, &saved);
    filterd_stream *same =
        saved.failed ? NULL : filterd_stream_load(model, saved.data, saved.size, NULL);
    filterd_bytes_free(&saved);
    return same;
}

static bool replace_state(named_stream *self, filterd_stream *state)
{
    if (state) {
        filterd_stream_free(self->state);
        self->state = state;
    }
    return state != NULL;
}

static bool renew_undo(named_stream *self, int64_t now)
{
    if (!self->undo)
        self->undo = calloc(1, sizeof *self->undo);
    if (self->undo)
        self->undo->until = now + STREAM_UNDO_TIME;
    return self->undo != NULL;
}

bool named_stream_switch(named_stream *self, const filterd_model *model, int64_t now)
{
    const filterd_model_info *old = named_stream_info(self), *new = filterd_model_describe(model);
    bool sooner =
        new->spec->expire && (!old->spec->expire || new->spec->expire < old->spec->expire);
    if ((sooner || (self->undo && !stream_models_agree(old, new))) && !renew_undo(self, now))
        return false;
    if (self->undo && !same_texts(&old->spec->fields, &new->spec->fields))
        close_undo(self->undo);
    return replace_state(self, state_under(self, self->state, model));
}

bool named_stream_keep(named_stream *self, int64_t now)
{
    filterd_stream *copy = filterd_stream_copy(self->state, SIZE_MAX);
    if (!copy || !renew_undo(self, now)) {
        filterd_stream_free(copy);
        return false;
    }
    stream_undo *undo = self->undo;
    filterd_stream_free(undo->state);
    undo->state = copy;
    undo->seen = self->seen;
    undo->ticks.size = 0;
    undo->closed = false;
    return true;
}

/* False if a tick is put off. */
static bool run_again(const stream_undo *undo, filterd_stream *state, filterd_engine *engine,
                      int64_t until)
{
    const filterd_model_info *kept = filterd_model_describe(filterd_stream_model(undo->state));
    const filterd_model_info *info = filterd_model_describe(filterd_stream_model(state));
    if (!same_texts(&kept->spec->fields, &info->spec->fields))
        return true;
    filterd_tick ticks[STREAM_UNDO_TICKS];
    size_t count = 0, size = tick_size(info);
    for (size_t at = 0; at + size <= undo->ticks.size && count < STREAM_UNDO_TICKS; at += size) {
        const int64_t *t = (const int64_t *)(undo->ticks.data + at);
        if (*t <= until)
            ticks[count++] = (filterd_tick){state, *t, (const double *)(t + 1)};
    }
    const filterd_estimate *results = count ? filterd_engine_run(engine, ticks, count) : NULL;
    return !count || results[count - 1].status != FILTERD_PUT_OFF;
}

bool named_stream_revert(named_stream *self, filterd_engine *engine, int64_t t)
{
    if (self->undo && self->undo->state) {
        filterd_stream *state =
            state_under(self, self->undo->state, filterd_stream_model(self->state));
        if (!state || !run_again(self->undo, state, engine, t)) {
            filterd_stream_free(state);
            return false;
        }
        filterd_stream_set_seq(state, filterd_stream_seq(self->state));
        replace_state(self, state);
        named_stream_drop_undo(self);
    }
    if (filterd_stream_time(self->state) > t)
        filterd_stream_rewind(self->state, t);
    return true;
}

static void save_undo(const stream_undo *undo, int64_t now, filterd_bytes *out)
{
    filterd_bytes_u64(out, undo->until > now ? (uint64_t)(undo->until - now) : 0);
    if (!undo->state)
        return;
    const filterd_model_info *info = filterd_model_describe(filterd_stream_model(undo->state));
    filterd_bytes_append(out, info->hash, FILTERD_HASH_SIZE);
    filterd_bytes_u64(out, (uint64_t)undo->seen);
    filterd_bytes_u64(out, undo->closed);
    filterd_bytes_u64(out, undo->ticks.size);
    filterd_bytes_append(out, undo->ticks.data, undo->ticks.size);
    filterd_stream_save(undo->state, out);
}

void named_stream_save(const named_stream *self, int64_t now, filterd_bytes *out)
{
    filterd_bytes_u64(out, (uint64_t)SAVE_FORMAT << 32);
    filterd_bytes_u64(out, now > self->heard ? (uint64_t)(now - self->heard) : 0);
    stream_ids_save_points(&self->ids, out);
    filterd_bytes undo = {0};
    if (self->undo)
        save_undo(self->undo, now, &undo);
    filterd_bytes_u64(out, undo.size);
    filterd_bytes_append(out, undo.data, undo.size);
    out->failed |= undo.failed;
    filterd_bytes_free(&undo);
    stream_ids_save(&self->ids, out);
    filterd_stream_save(self->state, out);
}

static int64_t read_duration(bytes_reader *in)
{
    uint64_t duration = bytes_read_u64(in);
    return duration < LONGEST_IDLE ? (int64_t)duration : LONGEST_IDLE;
}

/* A stream can go on without its undo, so any failure only leaves that empty. */
static void load_undo(named_stream *self, bytes_reader in, int64_t now, stream_model_finder *find,
                      void *context)
{
    if (!renew_undo(self, now))
        return;
    stream_undo *undo = self->undo;
    undo->until = now + read_duration(&in);
    const char *hash = (const char *)bytes_take(&in, FILTERD_HASH_SIZE);
    undo->seen = (int64_t)bytes_read_u64(&in);
    undo->closed = bytes_read_u64(&in);
    size_t size = bytes_read_u64(&in);
    const uint8_t *ticks = bytes_take(&in, size);
    const filterd_model *model = NULL;
    filterd_error ignored;
    if (in.failed || !stream_is_hash(hash) || !find || !find(context, hash, &model, &ignored) ||
        !model)
        return;
    filterd_bytes_append(&undo->ticks, ticks, size);
    undo->state = filterd_stream_load(model, in.data, in.size, &ignored);
    filterd_model_release(model);
}

bool named_stream_load(named_stream *self, bytes_reader saved, int64_t now,
                       stream_model_finder *find, void *context, filterd_error *error)
{
    bytes_reader in = saved;
    uint64_t format = bytes_read_u64(&in) >> 32;
    if (format && format != SAVE_FORMAT)
        return filterd_fail(error, 0, "%s was saved in a format that this release does not know",
                            self->name);
    if (format) {
        self->heard = now - read_duration(&in);
        in.failed |= !stream_ids_load_points(&self->ids, &in);
        size_t size = bytes_read_u64(&in);
        const uint8_t *undo = bytes_take(&in, size);
        if (undo && size)
            load_undo(self, (bytes_reader){undo, size, false}, now, find, context);
        saved = in;
    }
    if (!stream_ids_load(&self->ids, &saved))
        return filterd_fail(error, 0, "the saved state of %s is damaged", self->name);
    const filterd_model *model = filterd_stream_model(self->state);
    return replace_state(self, filterd_stream_load(model, saved.data, saved.size, error));
}

bool stream_is_hash(const char *text)
{
    return !text[FILTERD_HASH_SIZE - 1] &&
           strspn(text, "0123456789abcdef") == FILTERD_HASH_SIZE - 1;
}
