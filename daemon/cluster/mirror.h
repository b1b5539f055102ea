/* Streams that other hubs run, as far as subscribers and the dashboard need them in this one. */
#pragma once

#include "daemon/hub/hub.h"

/* Finds or adds it. NULL if memory runs out. */
hub_stream *mirror_of(hub *front, hub_model *model, const char *name, size_t size);

/* Gives it its latest estimate, which that version made, and tells nobody. */
void mirror_set(hub_stream *mirror, const filterd_model *version, const filterd_estimate *last,
                bool silent);

/* The same, and subscribers get it. Sets the update's `sole`. */
void mirror_publish(hub *front, hub_stream *mirror, hub_update *update, int64_t steady_now);

void mirror_announce(hub *front, const pubsub_event *event);
