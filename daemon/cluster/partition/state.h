/* A partition's state, as its log makes it: a hub, its models, and the sessions that it has heard.
 * It reads no clock, so every daemon gets the same state and reports from the same batches. */
#pragma once

#include "daemon/cluster/gateway/catalog.h"
#include "daemon/cluster/nats/consumer.h"
#include "daemon/cluster/partition/sessions.h"

typedef struct {
    hub_sender sender; /* first, so that it can be cast back */
    cluster *node;
    size_t partition;
    uint64_t position; /* of the last batch that was applied */
    config settings;
    stats stats;
    hub *hub;
    sessions sessions;

    int64_t swept; /* the hub's running clock at the last sweep */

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
    session *origin;
    filterd_bytes outdated; /* "NAME." for each model whose fields its sender did not know */
} partition_state;

/* With a pattern, which it borrows, it is a replay's, and reports to no daemon. */
partition_state *state_new(cluster *node, size_t partition, const char *pattern);
void state_free(partition_state *self);

/* The partition's log, from after the state's position. */
consumer *state_read_log(const partition_state *self);

typedef enum {
    STATE_DONE,
    STATE_WAITING, /* for a model; nothing has changed */
    STATE_HOLE,    /* its session's last batch is missing; nothing has changed */
    STATE_FAILED
} state_result;

/* Applies the batch at the next position. It fails only for a later release's format. */
state_result state_apply(partition_state *self, bytes_reader message);

/* Batches up to that position are known to be lost, so no reader need look for them. */
void state_note_loss(partition_state *self, uint64_t position);

/* Serves those of the listed models that are news. It must have them, which is false while one is
 * being fetched. */
bool state_has_models(partition_state *self, bytes_reader models);
void state_take_models(partition_state *self, bytes_reader models);

/* Whether it has a stream that `silent` or `expire` applies to, or has run for so long that what
 * streams keep for an undo may have lapsed. */
bool state_needs_sweeps(const partition_state *self);
