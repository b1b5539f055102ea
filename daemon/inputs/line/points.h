/* Turns line protocol into ticks, for --line and POST /write alike. */
#pragma once

#include "daemon/server.h"
#include "proto/line/reader.h"

typedef struct point_sink point_sink;

/* Embedded in its owner, who sets `refused`. */
struct point_sink {
    hub_sender sender;
    server *host;
    filterd_bytes stream;
    /* A line gave no tick, and has been counted. It may be called from the hub's next flush. */
    void (*refused)(point_sink *self, int line, rpc_code code, const char *cause);
};

void points_init(point_sink *self, server *host);

/* `refused` is not called after this. */
void points_finish(point_sink *self);

/* Submits every whole line of the reader, to each model that takes it. */
void points_submit(point_sink *self, line_reader *reader, line_input input);
