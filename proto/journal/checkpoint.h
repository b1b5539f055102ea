/* A checkpoint: an LMDB database from stream names to saved streams, written once.
 *
 * LMDB has no checksums and trusts its pages. So a summary block follows them in the file, with a
 * checksum of them all, and LMDB sees a file only once that has been checked. */
#pragma once

#include "proto/journal/reader.h"
#include "proto/journal/small_files.h"

/* A stored model is kept while the journal reaches back before `until`. */
typedef struct {
    char hash[16];  /* padded with NULs */
    uint64_t until; /* UINT64_MAX while it is in force */
} journal_model_use;

typedef struct {
    /* Streams were saved while the journal grew from `begin` to `end`. A replay starts at the
     * first, and its estimates are the daemon's from the second on. */
    uint64_t begin, end;
    uint64_t streams;
    filterd_bytes models; /* journal_model_use, for each stored model */
    int64_t time;         /* this and the rest are set by writing or reading */
    uint64_t file_size;
} journal_summary;

typedef struct journal_checkpoint journal_checkpoint;

/* Starts a draft. One thread makes all calls on it, and ends with commit or discard. */
journal_checkpoint *journal_checkpoint_begin(const char *dir, uint64_t begin, filterd_error *error);

/* Appends a stream to a slice: a run of saved streams that can pass between threads. */
void journal_slice_add(filterd_bytes *slice, const named_stream *stream, uint64_t position,
                       int64_t now);
bool journal_checkpoint_add(journal_checkpoint *draft, const filterd_bytes *slice,
                            filterd_error *error);

/* The caller sets the summary's `end`, up to which the journal must be synced, and `models`. */
bool journal_checkpoint_commit(journal_checkpoint *draft, journal_summary *summary,
                               filterd_error *error);
void journal_checkpoint_discard(journal_checkpoint *draft);

/* Reads the summary, whose `models` the caller frees whatever the status. With `thorough`, checks
 * the whole file. */
journal_status journal_checkpoint_inspect(const char *dir, uint64_t begin, bool thorough,
                                          journal_summary *out, filterd_error *error);

/* Only after a thorough inspection. */
bool journal_checkpoint_restore(const char *dir, uint64_t begin, stream_replay *replay,
                                filterd_error *error);
