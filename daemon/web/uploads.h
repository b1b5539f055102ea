/* POST /write. A body is taken whole before any of it counts, so that a client may safely send
 * again one that was too large or was cut off. It is then filtered a slice a loop turn. */
#pragma once

#include "daemon/server.h"

typedef struct uploads uploads;

uploads *uploads_new(server *host);

/* After server_paused has ended. */
void uploads_continue(uploads *self);

/* Finishes the bodies that have arrived, and suspends no request from now on. */
void uploads_end(uploads *self);

/* After the last request. The loop frees it. */
void uploads_free(uploads *self);
