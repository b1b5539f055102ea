/* The thread that writes and syncs the journal. All calls come from the loop's thread. */
#pragma once

#include <uv.h>

#include "proto/journal/small_files.h"

typedef struct writer writer;

typedef struct {
    uint64_t synced, end; /* positions: of what is safe, and of what was queued */
    uint64_t segment;     /* the position of the last that was made */
    size_t queued;        /* bytes not yet written */
    size_t models;        /* not yet stored */
    uint64_t syncs;
    /* A failed write is tried again until it succeeds, so nothing that was queued is lost. A failed
     * sync is final, since the kernel may have dropped the pages. */
    bool failed;
    filterd_error cause;
} writer_status;

/* Starts a segment at `position`, up to which the journal is synced, and another whenever one has
 * reached segment_size. Signals `news` when the status has changed. Borrows dir. */
writer *writer_start(const char *dir, uint64_t position, size_t segment_size, uv_async_t *news,
                     filterd_error *error);

/* Writes and syncs what it can, and frees the writer. */
writer_status writer_stop(writer *self);

/* Queues an encoder's bytes as the next block, and leaves other, reusable bytes in their place. */
void writer_add_block(writer *self, filterd_bytes *bytes);

/* Copies the source. It is on disk before any later block. */
void writer_add_model(writer *self, const filterd_source *source, const char *hash);

/* Takes over a list of the versions in force, and stores it in its turn, as it does a model. */
void writer_add_versions(writer *self, filterd_bytes list);

/* Asks for all that is queued to be synced. */
void writer_sync(writer *self);

/* Asks for a new segment, unless the present one is empty. */
void writer_roll(writer *self);

void writer_set_segment_size(writer *self, size_t size);

/* Whether the open segment still has its name. Otherwise the directory has been deleted, moved or
 * replaced, and no restart would find what is written. */
bool writer_is_in_place(writer *self);

writer_status writer_status_of(writer *self);
