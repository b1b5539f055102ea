/* The models that a hub serves, and their streams. Anyone on the loop's thread may read these. */
#pragma once

#include "core/base/memory.h"
#include "core/streams/hash.h"
#include "core/streams/table.h"
#include "daemon/hub/health.h"
#include "daemon/hub/recent.h"
#include "proto/journal/record.h"
#include "proto/rpc/template.h"

/* A model's name, with the version in force. It lives as long as the hub. */
typedef struct hub_model {
    char *name;
    const filterd_model *model; /* NULL if no version has loaded yet */
    const filterd_model_info *info;
    rpc_template *form;    /* encodes its estimates */
    filterd_source source; /* the bytes of `model` */
    bool serving;          /* false too once its file is gone; its streams then lie dormant */
    char *error;           /* why its files do not load; or NULL */
    int64_t loaded;        /* since 1970 */

    stream_list streams;
    uint64_t ticks, refused;
    size_t alarms[FILTERD_MAX_ALARMS], silent; /* how many streams have each alarm on */
    model_health health;

    struct batch_model *batch;      /* its engines and queued ticks */
    struct batch_shard *only_shard; /* of those, if there is one thread */
    int64_t changed;    /* the steady clock when it came or went, or its error changed */
    bool switching;     /* some streams may still run under an earlier version */
    bool deferred;      /* the sweep has found such a one, and left it so */
    int64_t next_sweep; /* by the running clock */
    stream_walk sweep;  /* under way */
    UT_hash_handle hh;

    /* A busy stream stays with its version until it has caught up. Meanwhile its `model` is a
     * version by itself, which has no streams and is in no table. */
    struct hub_model *current;  /* the one of that name that is in force, which may be this */
    struct hub_model *versions; /* the first of current's, or the next */
    size_t users;
} hub_model;

typedef struct hub_stream {
    /* pubsub.c's own */
    struct hub_stream *owing_prev, *owing_next;
    struct pubsub_watch *watches;
    struct pubsub_subscription *sole; /* of its only watch, if that takes every estimate; or NULL */
    uint64_t matched;                 /* the newest subscription that was tried on it */
    int64_t quiet_until;              /* every subscriber holds its estimates back until then */
    uint32_t watch_count;
    uint32_t crowd; /* unless 0, about how many subscriptions match that have no watch */

    bool silent;       /* that alarm is on */
    uint64_t alarms;   /* a bit for each of the model's alarms that is on */
    journal_mark mark; /* the journal's own */
    recent *recent;    /* or NULL */
    stream_health health;

    /* Finding a stream and queueing its tick touch only what follows. */
    bool ahead; /* its time may be ahead of the clock */
    hub_model *model;
    struct batch_entry *queued; /* its last tick in the batch; or NULL */
    struct stream_queue *queue; /* NULL unless it is busy */
    named_stream named;
} hub_stream;

static inline hub_stream *hub_stream_of(const named_stream *named)
{
    return named ? (hub_stream *)((const char *)named - offsetof(hub_stream, named)) : NULL;
}

/* A model's streams, the oldest first. */
static inline hub_stream *hub_first(const hub_model *model)
{
    return hub_stream_of(model->streams.first);
}

static inline hub_stream *hub_next(const hub_stream *stream)
{
    return hub_stream_of(stream->named.next);
}

/* Starts to fetch what queueing a tick touches, with a name of usual length. */
static inline void hub_stream_prefetch(const hub_stream *stream)
{
    __builtin_prefetch(&stream->ahead);
    __builtin_prefetch((const char *)&stream->ahead + MEMORY_ALIGNMENT);
    __builtin_prefetch((const char *)&stream->named + sizeof stream->named + 8);
}

hub_model *hub_model_new(const char *name);

/* Takes over the reference and the source, in place of those that it had. If the old version is
 * held, that gets the old source. */
void hub_model_set_version(hub_model *self, const filterd_model *version,
                           const filterd_source *source);
void hub_model_free(hub_model *self);

/* That version by itself, with one more user. */
hub_model *hub_model_hold(hub_model *current, const filterd_model *version);

/* For one of those that has no user left. */
void hub_model_drop(hub_model *version);

/* Whether it is not served, but was or had a file within the last few minutes. */
bool hub_model_is_away(const hub_model *self);

/* A field's place in a tick, or -1. */
int hub_field(const hub_model *model, const char *name, size_t size);

/* Sets which alarms are on, keeps the model's counts in step, and tells nobody. */
void hub_set_alarms(hub_stream *stream, uint64_t alarms, bool silent);

/* The same, with the alarms that the stream's state has on. */
void hub_restore_alarms(hub_stream *stream, bool silent);

/* How many are on, `silent` included. */
size_t hub_alarm_count(const hub_stream *stream);

/* Gives the names of those that are on, and returns how many. */
size_t hub_alarm_names(const hub_stream *stream, const char *names[FILTERD_MAX_ALARMS + 1]);
