/* Makes the cluster's streams, and keeps what is the same for all its daemons: the partitions, the
 * replicas and the retention. The calls block. */
#pragma once

#include "daemon/cluster/nats/jetstream.h"

/* Streams by number. Partition P's log is SCHEMA_LOGS + P. */
enum {
    SCHEMA_OBJECTS,
    SCHEMA_MODELS,
    SCHEMA_REPORTS,
    SCHEMA_CURSORS, /* only with a history */
    SCHEMA_LOGS
};

/* For a starting daemon: makes what is missing, and fills in `store`. */
bool schema_open(jetstream *store, nats_client *client, const config *settings,
                 filterd_error *error);

/* The rest is for a task's `run`. */

typedef struct {
    int64_t created;
    uint64_t last, count; /* the last position; how many messages it holds */
} schema_stream;

/* Makes the stream if it is not there. */
bool schema_provide(const jetstream *store, size_t stream, schema_stream *out,
                    filterd_error *error);

/* Brings the retention in `store` up to date, and stores it again if JetStream has lost it. */
bool schema_read_retention(jetstream *store, filterd_error *error);
