#include "daemon/outputs/history/past_alarms.h"

#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/rpc/pack.h"

typedef struct alarm_turn {
    int64_t t;
    uint64_t seq;
    char *stream, *alarm;
    bool on;
} alarm_turn;

/* Ties are broken in full, so that the answer does not depend on the order of the replay. */
static int newest_first(const void *left, const void *right)
{
    const alarm_turn *a = left, *b = right;
    if (a->t != b->t)
        return a->t > b->t ? -1 : 1;
    int by_stream = strcmp(a->stream, b->stream);
    if (by_stream)
        return by_stream;
    if (a->seq != b->seq)
        return a->seq > b->seq ? -1 : 1;
    return strcmp(a->alarm, b->alarm);
}

static void keep_first(past_alarms *self, size_t count)
{
    for (; self->count > count; self->count--) {
        free(self->turns[self->count - 1].stream);
        free(self->turns[self->count - 1].alarm);
    }
}

static void keep_newest(past_alarms *self)
{
    if (self->count)
        qsort(self->turns, self->count, sizeof *self->turns, newest_first);
    keep_first(self, self->most);
}

void past_alarms_add(past_alarms *self, const char *stream, const stream_record *turn)
{
    if (!self->turns)
        self->turns = memory_new(2 * self->most, sizeof *self->turns);
    if (self->count == 2 * self->most)
        keep_newest(self);
    self->total++;
    self->turns[self->count++] = (alarm_turn){turn->at, turn->seq, memory_strdup(stream),
                                              memory_strdup(turn->alarm), turn->on};
}

void past_alarms_pack(past_alarms *self, size_t more, filterd_bytes *out)
{
    keep_newest(self);
    pack_map(out, 2 + more);
    pack_key_uint(out, "total", self->total);
    pack_text(out, "alarms");
    pack_array(out, self->count);
    for (size_t i = 0; i < self->count; i++) {
        const alarm_turn *turn = &self->turns[i];
        pack_map(out, 5);
        pack_key_text(out, "stream", turn->stream);
        pack_key_text(out, "alarm", turn->alarm);
        pack_key_bool(out, "on", turn->on);
        pack_key_int(out, "t", turn->t);
        pack_key_uint(out, "seq", turn->seq);
    }
}

void past_alarms_free(past_alarms *self)
{
    keep_first(self, 0);
    free(self->turns);
}
