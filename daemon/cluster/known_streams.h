/* Batches and reports name most streams by a place, so each need be looked up only once. */
#pragma once

#include "daemon/hub/hub.h"
#include "proto/cluster/wire.h"

/* Set `count` to 0 at first, and whenever the hub is used for more than ticks. */
typedef struct {
    size_t count;
    uint16_t places[HUB_MOST_TICKS]; /* of the ticks in hand; WIRE_MAX_NAMES for none */
    hub_stream *streams[WIRE_MAX_NAMES];
} known_streams;

/* As hub_look_up. */
static inline void known_streams_look_up(known_streams *self, const hub *streams, hub_tick *ticks,
                                         size_t count)
{
    size_t found = 0;
    while (found < count && self->places[found] < self->count &&
           (ticks[found].known = self->streams[self->places[found]]))
        found++;
    hub_look_up(streams, ticks + found, count - found);
    for (size_t i = found; i < count; i++) {
        size_t place = self->places[i];
        if (place == WIRE_MAX_NAMES)
            continue;
        while (self->count < place)
            self->streams[self->count++] = NULL;
        self->count += self->count == place;
        self->streams[place] = ticks[i].known;
    }
}
