/* A cluster's cursors. A bookmark holds a position in every partition's log, and its own place in a
 * stream of them is the cursor. So any daemon can resume from another's. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct bookmarks bookmarks;

bookmarks *bookmarks_new(cluster *owner);

/* Fails those who wait. The intake must have failed its own. */
void bookmarks_free(bookmarks *self);

/* Waits as `sync` does, and gives a cursor between what came before the call and what follows. */
void bookmarks_sync(bookmarks *self, backend_synced *done, void *context);

/* Notes once a second how far this daemon's subscribers have got. The last bookmark is the store's
 * `cursor`, which is NULL until there is one. */
void bookmarks_chore(bookmarks *self);

/* Fills in a position for each partition. It blocks, and sets `gone` if there is no such cursor. */
bool bookmarks_read(const shelf *store, uint64_t cursor, uint64_t *positions, bool *gone,
                    filterd_error *error);
