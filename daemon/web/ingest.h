/* Turns line protocol into ticks, for --line and POST /write alike. */
#pragma once

#include "daemon/server.h"
#include "proto/line/reader.h"

typedef struct ingest ingest;

/* Embedded in its owner, who sets `refused`. */
struct ingest {
    hub_sender sender;
    server *host;
    filterd_bytes stream;
    /* A line gave no tick, and has been counted. It may be called from the hub's next flush. */
    void (*refused)(ingest *self, int line, rpc_code code, const char *cause);
};

void ingest_init(ingest *self, server *host);

/* Flushes the hub. */
void ingest_finish(ingest *self);

/* Submits every whole line of the reader, to each model that takes it. */
void ingest_drain(ingest *self, line_reader *reader, line_input input);
