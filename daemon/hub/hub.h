/* The models and streams being served, and the path of a tick through them.
 *
 * Ticks are queued by hub_submit and run by hub_flush, which a full queue and the end of each loop
 * turn also call. Workers run only inside hub_flush, so the loop's thread may read any stream at
 * any time; flush first to see what is queued. No callback may submit, flush or change a stream,
 * nor read a stream's `state`, in which workers may be running later ticks. */
#pragma once

#include "core/base/memory.h"
#include "core/engine/engine.h"
#include "daemon/base/config.h"
#include "daemon/hub/pulse.h"
#include "daemon/hub/stats.h"
#include "daemon/hub/table.h"
#include "daemon/hub/trail.h"
#include "proto/journal/replay.h"
#include "proto/rpc/packed.h"
#include "proto/rpc/template.h"

typedef struct hub hub;
typedef struct hub_stream hub_stream;

/* A model's name, with the version in force. It lives as long as the hub. */
typedef struct hub_model {
    char *name;
    const filterd_model *model; /* NULL if no version has loaded yet */
    const filterd_model_info *info;
    rpc_template *form;
    filterd_source source; /* the bytes of `model` */
    bool serving;          /* false too once its file is gone; its streams then lie dormant */
    char *error;           /* why its files do not load; or NULL */
    int64_t loaded;        /* since 1970 */

    hub_stream *streams; /* a list, through `next` */
    size_t stream_count, alarm_count;
    uint64_t ticks, refused;
    stats_mean nis[FILTERD_ENGINES]; /* counted by channels predicted, so that 1 is right */
    stats_mean w2;

    struct hub_bench *bench; /* of `model` */
    size_t dealt;            /* streams given a lane so far */
    int64_t next_sweep;
    UT_hash_handle hh;
} hub_model;

typedef journal_id hub_id; /* its source has up to RPC_MAX_SOURCE bytes */

struct hub_stream {
    hub_stream *prev, *next;
    hub_stream *owing_prev, *owing_next; /* see feed.c */

    /* From here on, what handing on an estimate touches. */
    journal_ids ids;
    journal_mark mark; /* the journal's to use */
    struct feed_watch *watches;
    int64_t quiet_until; /* every subscriber holds its estimates back until then */
    trail *trail;        /* or NULL */
    pulse pulse;
    float nis, w2;                  /* moving averages, nis per channel; NaN before the first */
    struct feed_subscription *sole; /* of its only watch, if that takes every estimate; or NULL */
    uint64_t matched;               /* the newest subscription that was tried on it */
    uint32_t watch_count;
    uint16_t hint;   /* see hub_update */
    bool silent : 1; /* that alarm is on */
    bool fresh : 1;  /* it has had no estimate since subscriptions were tried */
    uint8_t alarm_count;

    /* From here on, what finding it and queueing a tick touch too. */
    int64_t seen; /* the daemon's clock at its last tick, since 1970 */
    hub_model *model;
    filterd_stream *state;
    struct hub_entry *queued; /* its last tick in the queue; or NULL */
    uint16_t lane, name_size;
    char name[];
};

/* Starts to fetch what queueing a tick touches, with a name of usual length. */
static inline void hub_stream_prefetch(const hub_stream *stream)
{
    __builtin_prefetch(&stream->seen);
    __builtin_prefetch((const char *)&stream->seen + MEMORY_ALIGNMENT - 1);
}

/* An accepted tick's estimate. Valid during the callback only. */
typedef struct {
    const char *stream; /* terminated */
    size_t stream_size;
    const filterd_model *model;
    const rpc_template *form;
    const filterd_estimate *estimate;
    bool sole;      /* one subscriber at most wants it, so the cache is of no use */
    bool fresh;     /* a subscriber may have had none of the stream's estimates */
    uint16_t *hint; /* with `sole`, in the hub that runs it: that one's to keep with the stream, but
                       not to trust */
    filterd_bytes *frame; /* feed_frame's cache: empty at first */
} hub_update;

/* How a queued tick ended. */
typedef struct {
    uint64_t tag;
    rpc_code code;
    const char *cause; /* of a refusal */
    const char *stream;
    int64_t t;
    const hub_id *id;         /* or NULL */
    const hub_update *update; /* if the code is RPC_OK */
} hub_outcome;

/* Embedded in whatever sends ticks, which must call hub_forget_sender before it goes away. */
typedef struct hub_sender {
    void (*done)(struct hub_sender *sender, const hub_outcome *outcome); /* in submitted order */
} hub_sender;

/* All of it is copied. */
typedef struct {
    const char *stream; /* not terminated */
    size_t stream_size;
    int64_t t;          /* or RPC_NOW */
    const void *values; /* doubles in the order of `fields`, which may be unaligned */
    size_t value_count;
    const hub_id *id; /* or NULL */

    hub_sender *sender; /* or NULL. It is told if the engine refuses the tick */
    uint64_t tag;
    bool confirm; /* the sender is also told if the engine accepts it */

    bool admitted;     /* by an earlier run or another daemon: the router and limits are skipped */
    hub_stream *known; /* the stream of that name, from hub_prefetch; or NULL */
    int64_t arrived;   /* with RPC_NOW: the clock of the daemon that took it; or 0 */
} hub_tick;

/* Told of every change to the streams, in the order in which to repeat them. */
typedef struct {
    void *context;
    void (*tick)(void *context, hub_stream *stream, int64_t t, const double *values,
                 const hub_id *id); /* accepted; t is resolved, and id may be NULL */
    void (*reset)(void *context, hub_stream *stream);
    void (*removed)(void *context, hub_stream *stream); /* about to be freed; seq starts anew */
    void (*model)(void *context, hub_model *model);     /* a new version; streams have migrated */
} hub_journal;

/* Takes ticks in the hub's place, once their model, lengths and time have passed its checks. It
 * tells their senders later, in each stream's order. */
typedef struct {
    void *context;
    /* Up to HUB_PREFETCH, each with its model. */
    void (*submit)(void *context, hub_model *const *models, const hub_tick *ticks, size_t count);
    void (*forget)(void *context, hub_sender *sender);
} hub_router;

/* Keeps both pointers. */
hub *hub_new(const config *settings, stats *counters, filterd_error *error);

/* One that shares the other's queue, engines and threads. Each must be flushed before another is
 * submitted to. */
hub *hub_new_beside(hub *other, const config *settings, stats *counters);
void hub_free(hub *self);

struct feed *hub_feed(hub *self);
trails *hub_trails(hub *self);

/* Each is copied; NULL removes it. */
void hub_set_journal(hub *self, const hub_journal *journal);
void hub_set_router(hub *self, const hub_router *router);

/* From now on ticks are refused with `storage` and this cause, which is copied; NULL ends that. */
void hub_set_failure(hub *self, const char *cause);
const char *hub_failure(const hub *self);

/* Ticks */

#define HUB_PREFETCH 32 /* ticks whose streams can be on their way from memory at once */

/* Optional: looks up to HUB_PREFETCH names up side by side, and sets each tick's `known`. That
 * holds for any tick of that name, as long as the hub is only submitted to and flushed. */
void hub_prefetch(const hub *self, hub_tick *ticks, size_t count);

#define HUB_VISITS 256

typedef struct {
    const char *text;
    size_t size;
} hub_name;

typedef void hub_visitor(void *context, hub_name name, hub_stream *known);

/* The same for up to HUB_VISITS names in turn, whose streams are fetched during earlier visits. */
void hub_visit(const hub *self, const hub_name *names, size_t count, hub_visitor *visit,
               void *context);

/* Optional, with a router: hands it up to HUB_PREFETCH ticks side by side, and returns how many. It
 * stops at one that needs hub_submit. */
size_t hub_route(hub *self, const hub_tick *ticks, size_t count);

/* RPC_OK: queued. Anything else, RPC_DUPLICATE too, is counted, and the sender is not called. */
rpc_code hub_submit(hub *self, const hub_tick *tick, filterd_error *error);
void hub_flush(hub *self);

/* Flushes. The sender is not called again, even for ticks that a router still has. */
void hub_forget_sender(hub *self, hub_sender *sender);

/* Stands in for the wall clock from now on, so that a log gives the same results to all readers. */
void hub_set_clock(hub *self, int64_t now);

/* Models */

/* The first of all, served or not; the rest follow through hh.next. */
hub_model *hub_models(hub *self);

hub_model *hub_find_model(hub *self, const char *name, size_t size);

/* The model that serves a stream of this name. NULL, with an error, if there is none. */
hub_model *hub_model_of(hub *self, const char *stream, size_t size, filterd_error *error);

/* A field's place in a tick, or -1. */
int hub_field(const hub_model *model, const char *name, size_t size);

/* An engine for forecasts and smoothing, while the hub is flushed. */
filterd_engine *hub_engine(hub_model *model);

/* Flushes, then serves this version, to which the streams migrate, unless its hash is in force.
 * Takes over the reference to it, and the source, which it leaves empty. */
hub_model *hub_install(hub *self, const char *name, const filterd_model *version,
                       filterd_source *source);

/* Records why the files do not load, or with NULL that they do. Any version in force goes on. */
void hub_set_error(hub *self, const char *name, const char *message);

/* Stops serving it. Its streams go on if it returns, unless max_streams needed their room. */
void hub_retire(hub *self, hub_model *model);

/* Streams. Those that change one flush first. */

hub_stream *hub_find(hub *self, const char *name, size_t size);
void hub_reset(hub *self, hub_stream *stream);
void hub_remove(hub *self, hub_stream *stream);

/* Appends the whole stream, ids included, but for its name. Versioned, with no checksum. */
void hub_save(const hub_stream *stream, filterd_bytes *out);

/* Brings a saved stream back, in place of any of that name. The version of the model that it was
 * saved under must be installed. The journal is not told. */
hub_stream *hub_restore(hub *self, const char *name, size_t name_size, const void *data,
                        size_t size, filterd_error *error);

/* Takes over the state and ids of a stream that is new to the hub and runs under the model's
 * version in force. The journal is not told. NULL if memory runs out. */
hub_stream *hub_adopt(hub *self, hub_model *model, journal_stream *replayed);

/* With a router the hub's streams are mirrors: they show what their owners sent, and never run. */

/* Finds or adds it. NULL if memory runs out. */
hub_stream *hub_mirror_of(hub *self, hub_model *model, const char *name, size_t size);

/* The update may be of another version than the one in force. The hub sets its `sole`.
 * Returns the only subscriber, if the stream's next estimates with the same alarms may go straight
 * to it, for as long as no subscription changes; or NULL. */
const struct feed_subscriber *hub_mirror(hub *self, hub_stream *mirror, hub_update *update,
                                         int64_t steady_now);

/* Gives it its latest estimate, which that version made, and tells nobody. */
void hub_mirror_set(hub_stream *mirror, const filterd_model *version, const filterd_estimate *last);

struct feed_event;
void hub_mirror_event(hub *self, const struct feed_event *event);

/* How many alarms are on, `silent` included. */
size_t hub_alarm_count(const hub_stream *stream);

/* Raises `silent` alarms and forgets expired streams. */
void hub_sweep(hub *self);
