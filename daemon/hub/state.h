/* The inside of a hub, for the files that make up hub.h: models.c, streams.c, and a tick's way in
 * and out, submit.c and deliver.c. */
#pragma once

#include "daemon/hub/hub.h"

struct hub {
    const config *config;
    stats *stats;
    lifecycle life;
    recent_set recent;
    char *failure;

    hub_model *models;
    stream_table *streams;

    bool queued;                 /* the batch has ticks */
    int64_t now, began, running; /* the wall, steady and running clocks at its first */
    size_t ticks_in_time;
    filterd_bytes frame; /* for hub_update */

    bool (*due)(void *context, const char *stream); /* see hub_defer_sweeps */
    void *due_context;
};

/* models.c */

/* The model that a stream's name begins with, served or not; or NULL. */
hub_model *hub_model_named_in(hub *self, const char *stream, size_t size);

/* Brings hub_ticks_in_time up to date. */
void hub_review_costs(hub *self);

/* streams.c */

/* Returns the stream under its model's version in force, or NULL if it had to be forgotten. */
hub_stream *hub_switched(hub *self, hub_stream *stream);

/* Tells nobody. */
void hub_free_stream(hub *self, hub_stream *stream);

/* A stream that was added for ticks which have all been refused never existed. */
void hub_free_if_void(hub *self, hub_stream *stream);

static inline void hub_prefetch_whole(const hub_stream *stream)
{
    for (size_t at = offsetof(hub_stream, sole); at < sizeof *stream; at += MEMORY_ALIGNMENT)
        __builtin_prefetch((const char *)stream + at);
}
