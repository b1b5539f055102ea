/* A partition's state, as its log makes it: a hub, its models, and the sessions that it has heard.
 * It reads no clock, so every daemon gets the same state and reports from the same batches.
 *
 * An owner's belongs to the loop once it is loaded. A replay's may be used on any one thread at a
 * time, but for the calls that say otherwise. */
#pragma once

#include "daemon/cluster/gateway/catalog.h"
#include "daemon/cluster/nats/consumer.h"
#include "daemon/cluster/partition/walks.h"
#include "proto/cluster/log_batch.h"

typedef struct {
    hub_sender sender; /* first, so that it can be cast back */
    cluster *node;
    uv_loop_t *loop; /* which outlasts the node */
    size_t partition;
    uint64_t position; /* of the last batch that was applied */
    config settings;
    stats stats;
    hub *hub;
    sessions sessions;

    workers *alone;         /* a replay's, since the daemon's serve one thread */
    filterd_bytes versions; /* pointers to the models that it has fetched and not yet taken */
    partition_walk *walks;
    uint64_t swept; /* how many records have named a stream as due */

    /* While a snapshot is saved: told before a stream changes, or with NULL before any may. */
    void (*preserve)(void *context, hub_stream *stream);
    void *preserve_context;
    uint32_t snapshots;

    uint64_t holes;   /* up to this position it goes on in spite of missing batches */
    uint64_t lost;    /* the last position whose batch it is known to lack; or 0 */
    uint64_t warn_at; /* or 0: the position at which to tell subscribers of a gap */

    /* A replay runs only the streams that match its pattern. The rest still count towards
     * max_streams, so it becomes `unsure` in a batch whose outcome may depend on how many they are.
     */
    const char *pattern; /* NULL for an owner */
    size_t skipped;      /* no fewer than the streams that it has left out */
    bool unsure;

    /* Of the batch in hand. */
    session *origin; /* NULL between batches */
    log_batch_reader batch;
    uint32_t ticks;      /* that have been read */
    uint32_t heard_from; /* or 0: all before the tick that makes so many is flushed ahead of it */
    filterd_bytes outdated; /* "NAME." for each model whose fields its sender did not know */
} partition_state;

/* With a pattern, which it borrows, it is a replay's, and reports to no daemon. */
partition_state *state_new(cluster *node, size_t partition, const char *pattern);

/* On the loop. Another thread frees it, and calls nothing that listens to it. */
void state_free(partition_state *self);

/* The partition's log, from after the state's position. */
consumer *state_read_log(const partition_state *self);

typedef enum {
    STATE_DONE,
    STATE_WAITING, /* for state_fetch_models, of `batch`; nothing has changed */
    STATE_HOLE,    /* its session's last batch is missing; nothing has changed */
    STATE_FAILED
} state_result;

/* Begins the batch at the next position, and borrows it until state_work has ended it. It fails
 * only for a later release's format. */
state_result state_begin(partition_state *self, bytes_reader message);

/* Applies more of it, until the deadline by the steady clock, or until it is `unsure`. True once it
 * has ended. While the hub is busy it waits, so that a report has all that its batch gave. */
bool state_work(partition_state *self, int64_t deadline);

/* Batches up to that position are known to be lost, so no reader need look for them. */
void state_note_loss(partition_state *self, uint64_t position);

/* On the loop: gets those of the listed models that are news. False while one is being fetched. */
bool state_fetch_models(partition_state *self, bytes_reader models);

/* Serves them. */
void state_take_models(partition_state *self, bytes_reader models);

/* The versions that it has been given, which may be NULL. */
void state_keep_version(partition_state *self, const catalog_version *version);
const filterd_model *state_version(const partition_state *self, const char *hash);
void state_drop_versions(partition_state *self);

/* Whether some streams have yet to follow their model to a new version. */
bool state_is_switching(const partition_state *self);

/* Whether it has a stream that `silent` or `expire` applies to, so that its clock must run. */
bool state_needs_clock(const partition_state *self);
