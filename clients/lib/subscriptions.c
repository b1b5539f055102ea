#include "clients/lib/subscriptions.h"

#include <stdlib.h>
#include <uthash.h>

#include "clients/lib/connection.h"
#include "core/base/arena.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/packed.h"

/* The newest cursor may point into a part of the journal that is not on disk yet, and that a crash
 * would lose. The daemon syncs every second, so a cursor this old is safe to resume from. */
#define CURSOR_AGE (10 * DURATION_SECOND)

/* The last estimate that a replay delivered of one stream. */
typedef struct stream_mark {
    UT_hash_handle hh;
    uint64_t seq;
    int64_t t;
    bool repeating; /* a reconnection restarted the replay, which has not reached this mark yet */
    char name[];
} stream_mark;

subscription *subscription_new(int number, const char *pattern,
                               const filterd_subscribe_options *options)
{
    subscription *self = memory_new(1, sizeof *self);
    self->number = number;
    self->pattern = memory_strdup(pattern);
    if (options)
        self->options = *options;
    return self;
}

void subscription_free(subscription *self)
{
    stream_mark *mark = self->seen;
    HASH_CLEAR(hh, self->seen);
    while (mark) {
        stream_mark *next = mark->hh.next;
        free(mark);
        mark = next;
    }
    free(self->pattern);
    free(self);
}

void subscription_request(subscription *self, uint32_t request, filterd_bytes *out)
{
    const filterd_subscribe_options *options = &self->options;
    self->request = request;
    self->remote = 0;
    self->cursor_time = 0;
    for (stream_mark *mark = self->seen; mark; mark = mark->hh.next)
        mark->repeating = true;
    pack_request(out, request, "subscribe", 2);
    pack_text(out, self->pattern);
    pack_map(out, 3 + (size_t)(options->every != 0) + options->replay);
    pack_key_bool(out, "packed", true);
    pack_key_bool(out, "lifecycle", options->lifecycle);
    pack_key_bool(out, "cursors", options->replay);
    if (options->every != 0)
        pack_key_real(out, "every", options->every);
    if (options->replay)
        pack_key_uint(out, "from", options->from);
}

void subscription_advance(subscription *self, uint64_t cursor)
{
    int64_t now = transport_now();
    if (self->cursor_time && now - self->cursor_time < CURSOR_AGE)
        return;
    if (self->cursor_time)
        self->options.from = self->cursor;
    self->cursor = cursor;
    self->cursor_time = now;
}

static bool is_repeat(subscription *self, const char *stream, size_t size, rpc_row row)
{
    stream_mark *mark;
    HASH_FIND(hh, self->seen, stream, size, mark);
    if (!mark) {
        mark = memory_new(1, sizeof *mark + size);
        memcpy(mark->name, stream, size);
        HASH_ADD_KEYPTR(hh, self->seen, mark->name, size, mark);
    }
    if (mark->repeating && row.seq <= mark->seq && row.t <= mark->t)
        return true;
    mark->repeating = false;
    mark->seq = row.seq;
    mark->t = row.t;
    return false;
}

/* Reads an offset, and clears *fits unless `size` values from there lie within a row. */
static size_t part(const msgpack_object *map, const char *key, size_t size, size_t width,
                   bool *fits)
{
    size_t at = (size_t)map_integer(map, key);
    *fits &= at == 0 || (at <= width && size <= width - at);
    return at;
}

static bool read_engine(const msgpack_object *map, size_t m, size_t width,
                        filterd_engine_layout *at)
{
    size_t n = (size_t)map_integer(map, "states");
    bool fits = n <= FILTERD_MAX_STATES && n * n <= width;
    *at = (filterd_engine_layout){.states = n};
    at->mean = part(map, "mean", n, width, &fits);
    at->cov = part(map, "cov", n * n, width, &fits);
    at->innovation = part(map, "innovation", m, width, &fits);
    at->nis = part(map, "nis", 1, width, &fits);
    at->loglik = part(map, "loglik", 1, width, &fits);
    at->w2 = part(map, "w2", 1, width, &fits);
    at->denoised_mean = part(map, "denoised_mean", m, width, &fits);
    at->denoised_cov = part(map, "denoised_cov", m * m, width, &fits);
    return fits;
}

/* The outputs end a row, in the order of their offsets. */
static bool read_outputs(const msgpack_object *map, arena *pool, filterd_update *update)
{
    size_t count = map && map->type == MSGPACK_OBJECT_MAP ? map->via.map.size : 0;
    if (count > FILTERD_MAX_OUTPUTS || count > update->layout.size)
        return false;
    update->outputs = count;
    update->layout.out = update->layout.size - count;
    const char **names = arena_alloc(pool, count, sizeof *names);
    for (size_t i = 0; i < count; i++) {
        msgpack_object_str name;
        int64_t at;
        if (!unpack_str(&map->via.map.ptr[i].key, &name) ||
            !unpack_int(&map->via.map.ptr[i].val, &at) || (size_t)at != update->layout.out + i)
            return false;
        names[i] = arena_printf(pool, "%.*s", (int)name.size, name.ptr);
    }
    update->output_names = names;
    return true;
}

static bool read_layout(const msgpack_object *map, size_t max_width, arena *pool,
                        filterd_update *update)
{
    size_t width = update->layout.size = (size_t)map_integer(map, "width");
    size_t m = update->channels = (size_t)map_integer(map, "channels");
    bool fits = width <= max_width && m <= width && m <= FILTERD_MAX_CHANNELS;
    for (filterd_engine_kind kind = 0; fits && kind < FILTERD_ENGINES; kind++)
        fits = read_engine(unpack_key(map, filterd_engine_name(kind)), m, width,
                           &update->layout.engine[kind]);
    update->model =
        map_text(map, "model", arena_alloc(pool, FILTERD_HASH_SIZE, 1), FILTERD_HASH_SIZE);
    return fits && read_outputs(unpack_key(map, "out"), pool, update);
}

static bool deliver_rows(subscription *self, char *names, bytes_reader rows, filterd_update *update,
                         const filterd_client_options *handlers)
{
    for (char *end; (end = strchr(names, '\n')); names = end + 1) {
        rpc_row row = {0};
        bytes_read(&rows, &row, sizeof row);
        bytes_read(&rows, update->estimate.values, update->layout.size * sizeof(double));
        if (rows.failed)
            return false;
        *end = '\0';
        if (self->options.replay && is_repeat(self, names, (size_t)(end - names), row))
            continue;
        update->stream = names;
        update->estimate.seq = row.seq;
        update->estimate.t = row.t;
        update->estimate.flags = row.flags;
        update->estimate.engines = row.engines;
        if (handlers->on_estimate)
            handlers->on_estimate(handlers->context, update);
    }
    return rows.size == 0;
}

bool subscription_deliver(subscription *self, msgpack_object_array params,
                          const filterd_client_options *handlers)
{
    msgpack_object_str names, rows;
    if (!unpack_str(unpack_param(params, 2), &names) || !unpack_str(unpack_param(params, 3), &rows))
        return false;
    arena *pool = arena_new();
    filterd_update update = {.subscription = self->number};
    bool ok = read_layout(unpack_param(params, 1), rows.size / sizeof(double), pool, &update);
    if (ok) {
        char *text = memcpy(arena_alloc(pool, names.size + 1, 1), names.ptr, names.size);
        update.estimate.values = arena_alloc(pool, update.layout.size, sizeof(double));
        ok = deliver_rows(self, text, (bytes_reader){(const uint8_t *)rows.ptr, rows.size, false},
                          &update, handlers);
    }
    arena_free(pool);
    return ok;
}
