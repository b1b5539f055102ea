/* The inside of a hub, for the files that make up hub.h: models.c, streams.c, a tick's way in and
 * out, submit.c and deliver.c, and queue.c for the streams that are busy. */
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
    uint64_t reviewed;   /* pubsub_serial when that was worked out */
    filterd_bytes frame; /* for hub_update */

    background *background;      /* or NULL */
    struct stream_queue *queues; /* of the busy streams */
    bool unparked;
    hub_sender nobody; /* stands for senders that have gone */

    bool (*due)(void *context, const char *stream); /* see hub_defer_sweeps */
    void *due_context;
};

/* A tick or a task in a busy stream's queue. */
typedef struct queue_item {
    struct queue_item *prev, *next;
    hub_clock clock; /* the hub's, when it came */
    hub_task *task;  /* NULL for a tick */

    hub_tick tick;
    stream_id id;
    bool admitted; /* it has been in a batch, and was put off */
    bool parked;   /* it waits for its model or for storage */
    bool dated;    /* what its date calls for has been done */
    struct queue_item *sender_prev, *sender_next;

    _Alignas(8) char data[]; /* the task, or the values and the id's source */
} queue_item;

/* models.c */

/* The model that a stream's name begins with, served or not; or NULL. */
hub_model *hub_model_named_in(hub *self, const char *stream, size_t size);

/* Brings hub_ticks_in_time up to date. */
void hub_review_costs(hub *self);

/* submit.c */

/* Sets now, began and running. */
void hub_read_clocks(hub *self);

/* Admits the first item of the stream's queue, and frees it. Or it leaves the item, having done
 * what must come before. */
void hub_resume_tick(hub *self, hub_stream *stream, queue_item *item);

/* deliver.c */

void hub_deliver(hub *self, const batch_entry *entries, size_t count);

/* queue.c */

/* With so many ticks waiting in all, a sender stops at its first; and so many are the most. */
#define QUEUE_CROWDED (1 << 17)
#define QUEUE_MOST (1 << 20)
#define QUEUE_MOST_PARKED (QUEUE_MOST / 2)

/* Makes the stream busy, if it is not. A tick that was `admitted` goes ahead of all that were
 * not. */
queue_item *queue_add_tick(hub *self, hub_stream *stream, const hub_tick *tick, bool admitted);

/* Takes out the first item, a tick, for the caller to free. */
void queue_take_tick(hub *self, hub_stream *stream);

/* A queue sleeps at a parked tick. This has it go on, if the cause has passed. */
void queue_wake(const hub_stream *stream);

/* Empties a stream that would take long to free, and has its contents freed in the background. */
void queue_dispose(hub *self, hub_stream *stream);

/* Before a model gets a new version: its busy streams keep theirs for what is in their queues. */
void queue_hold_versions(hub *self, const hub_model *model);

/* The version that the stream has, or will have at the end of its queue. */
const filterd_model *queue_version(const hub_stream *stream);

/* streams.c */

/* Returns the stream under its model's version in force, or NULL if it had to be forgotten. */
hub_stream *hub_switched(hub *self, hub_stream *stream);

/* As hub_find, but also a stream whose first tick still waits. */
hub_stream *hub_find_any(hub *self, const char *name, size_t size);

/* Tells nobody. */
void hub_free_stream(hub *self, hub_stream *stream);

/* Whether it has yet to accept a tick. */
static inline bool hub_is_void(const hub_stream *stream)
{
    return !stream->named.seen && !filterd_stream_seq(stream->named.state);
}

/* A stream that was added for ticks which have all been refused never existed. */
void hub_free_if_void(hub *self, hub_stream *stream);

static inline void hub_prefetch_whole(const hub_stream *stream)
{
    for (size_t at = offsetof(hub_stream, sole); at < sizeof *stream; at += MEMORY_ALIGNMENT)
        __builtin_prefetch((const char *)stream + at);
}
