/* A copy of the journal by stream, so that one stream's past can be read without the others'.
 *
 * A file stands for a run of blocks in one segment. Its records are dealt into parts by the hash of
 * their stream's name, and those of alarms also go into one more. A part is a block's payload, with
 * no ids. The file is a JOURNAL_BLOCK_INDEX that lists the parts, and then their bytes.
 *
 * The files are derived. None is synced, and where one is absent, damaged or of another journal,
 * readers take the journal itself. */
#pragma once

#include "proto/journal/reader.h"

/* A run ends at this size, or with its segment. It bounds the memory of making a file, and how much
 * journal is read at either end of a span. */
#define JOURNAL_INDEX_RUN (8 << 20)

/* What some records cover. These are stored. */
typedef struct {
    uint64_t count;           /* of ticks; or of turns, where only alarms are wanted */
    int64_t earliest, latest; /* of their times, and those of changes */
} journal_extent;

#define JOURNAL_NO_EXTENT ((journal_extent){0, INT64_MAX, INT64_MIN})

static inline void journal_extent_widen(journal_extent *extent, int64_t t)
{
    extent->earliest = t < extent->earliest ? t : extent->earliest;
    extent->latest = t > extent->latest ? t : extent->latest;
}

typedef struct {
    uint64_t end; /* of the run */
    /* A part that would save little reading is not kept, and only its extent is known. */
    bool left_out;
    journal_extent extent;
    journal_block records; /* with the run's position and format, and its last block's time */
} journal_index_part;

/* The part that has this stream, or with NULL the alarms, in the run that begins at `position`. Its
 * payload lies in the buffer. False if that cannot be had from the index. */
bool journal_index_read(const char *dir, uint64_t position, const char *stream,
                        filterd_bytes *buffer, journal_index_part *out);

/* Memory for making files, which is slow to get and so is kept from one to the next. */
typedef struct journal_indexer journal_indexer;

journal_indexer *journal_indexer_new(void);
void journal_indexer_free(journal_indexer *self);

/* Moves *position past one run, or past damage. It makes the run's file unless a sound one is
 * there. The journal must be synced up to `limit`, and hold a whole run before that. */
bool journal_indexer_advance(journal_indexer *self, const char *dir, uint64_t *position,
                             uint64_t limit, filterd_error *error);
