/* Threads that run a batch's lanes, a chunk at a time, while the loop's thread hands on results.
 *
 * No lane belongs to a thread. Whoever is free takes the next chunk of a lane that nobody is
 * running, so a thread that has other work, or shares its core, takes fewer. */
#pragma once

#include "daemon/hub/lane.h"

typedef struct crew crew;

/* Starts size - 1 threads: the caller is one of the crew. */
crew *crew_new(size_t size, filterd_error *error);
void crew_free(crew *self);

/* Begins a batch of so many ticks, in this list of lanes. The caller must await every result. */
void crew_start(crew *self, hub_lane *lanes, size_t ticks);

/* Runs chunks, of any lane, until more of this one's results are ready. */
void crew_await(crew *self, hub_lane *lane);

/* Whether the batch that has just ended had enough work to share, be it shared or not. */
bool crew_was_busy(const crew *self);
