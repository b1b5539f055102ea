/* GET /events: clients that read topics as Server-Sent Events. */
#pragma once

#include "daemon/server.h"

typedef struct events events;

events *events_new(server *host);

/* Each loop turn: wakes the clients that have something to read. */
void events_deliver(events *self);

/* Every few seconds. A client that went away is noticed only when it is written to. */
void events_heartbeat(events *self);

/* Each client gets what is left and then the end, and none is suspended from now on. */
void events_end(events *self);

/* After the last request. */
void events_free(events *self);
