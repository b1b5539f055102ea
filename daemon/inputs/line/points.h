/* Turns line protocol into ticks, for --line and POST /write alike. */
#pragma once

#include "daemon/server.h"
#include "proto/line/reader.h"

typedef struct point_sink point_sink;

/* Embedded in its owner, who sets `refused` and `guess_unit`. */
struct point_sink {
    hub_sender sender;
    server *host;
    filterd_bytes stream;
    bool guess_unit; /* the sender has named no precision, nor sent a time that only nanoseconds
                        explain */
    /* A line gave no tick, and has been counted. Repeats are not reported. It may be called from
     * the hub's next flush. */
    void (*refused)(point_sink *self, int line, rpc_code code, const char *cause);
};

void points_init(point_sink *self, server *host);

/* `refused` is not called after this. */
void points_finish(point_sink *self);

/* Submits the reader's whole lines, each to every model that takes it. False if some may be left at
 * the deadline, by the steady clock, or because the sender is full. */
bool points_submit(point_sink *self, line_reader *reader, line_input input, int64_t deadline);
