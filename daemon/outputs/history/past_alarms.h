/* What `alarms` answers: the newest turns of alarms within a span, across streams. */
#pragma once

#include "core/streams/replay.h"

/* Starts as {.most = N}, and never holds more than 2 N turns. */
typedef struct {
    size_t most;
    uint64_t total;
    struct alarm_turn *turns;
    size_t count;
} past_alarms;

/* Turns may come in any order of time. */
void past_alarms_add(past_alarms *self, const char *stream, const stream_record *turn);

/* Appends the result as a MessagePack map. */
void past_alarms_pack(past_alarms *self, size_t more, filterd_bytes *out);

void past_alarms_free(past_alarms *self);
