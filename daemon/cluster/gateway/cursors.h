/* A cluster's cursors. A message in the stream of cursors holds a position in every partition's
 * log, and that message's own position gives the cursor. So any daemon can resume from another's.
 */
#pragma once

#include "daemon/cluster/node.h"

typedef struct cursors cursors;

cursors *cursors_new(cluster *node);

/* Fails those who wait. The router must have failed its own. */
void cursors_free(cursors *self);

/* Waits as `sync` does, and gives a cursor between what came before the call and what follows. */
void cursors_sync(cursors *self, backend_synced *done, void *context);

/* Stores, once a second, how far this daemon's subscribers have got. The last cursor that was
 * stored is the back end's `cursor`, which is NULL until there is one. */
void cursors_poll(cursors *self);

/* Where its message lies in the stream of cursors. */
uint64_t cursors_position(uint64_t cursor);

/* Fills in a position for each partition. It blocks, and sets `gone` if there is no such cursor. */
bool cursors_read(const jetstream *store, uint64_t cursor, uint64_t *positions, bool *gone,
                  filterd_error *error);
