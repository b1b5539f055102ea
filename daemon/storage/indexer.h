/* Keeps the index by stream (proto/journal/index.h) up with the journal, off the loop. */
#pragma once

#include "daemon/server.h"
#include "proto/journal/index.h"

/* The first two members are given, and the rest start as 0. */
typedef struct {
    server *host;
    const char *dir;
    uint64_t indexed; /* position */
    int64_t rested;   /* when it may work again, by the steady clock */
    bool working, stale;

    /* The worker's, while `working`. */
    uv_work_t work;
    journal_indexer *scratch;
    uint64_t position, limit;
    int64_t cost; /* CPU time */
    bool ok;
    filterd_error error;
} indexer;

/* Takes the next run, if it is whole and the last one's rest is over. The journal begins at
 * `oldest`, its last segment at `segment`, and it is synced up to `synced`. */
void indexer_consider(indexer *self, uint64_t oldest, uint64_t segment, uint64_t synced);

/* Some files may have gone, so it goes over them all again. */
void indexer_review(indexer *self);

/* Once the loop has ended. */
void indexer_release(indexer *self);
