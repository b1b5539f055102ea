/* The files of a data directory.
 *
 *     journal/POSITION.journal    a segment: the blocks from that position on
 *     checkpoints/POSITION.mdb    every stream, for replaying from that position
 *     index/POSITION.index        some blocks from that position on, by stream
 *     models/HASH.model           a model's files
 *     versions                    which of those are in force
 *     synced                      how much of the journal is known to be on disk
 *     damaged/                    what was set aside
 *
 * A position counts the bytes of the journal since the directory was made. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "proto/journal/record.h"

typedef enum {
    JOURNAL_OK,
    JOURNAL_END,     /* there is nothing to read, and that is no fault */
    JOURNAL_DAMAGED, /* bytes that were once on disk are wrong or missing */
    JOURNAL_FAILED,  /* for any other cause, such as a later format or no permission */
} journal_status;

typedef struct {
    char text[PATH_MAX];
} journal_path;

typedef enum {
    JOURNAL_SEGMENTS,
    JOURNAL_CHECKPOINTS,
    JOURNAL_INDEXES,
} journal_series;

/* Positions in rising order. Starts as {0}; free the items. */
typedef struct {
    uint64_t *items;
    size_t count;
} journal_listing;

journal_path journal_path_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
journal_path journal_series_folder(const char *dir, journal_series series);
journal_path journal_series_path(const char *dir, journal_series series, uint64_t position);

bool journal_list(const char *dir, journal_series series, journal_listing *out,
                  filterd_error *error);

/* Makes the directory if need be, locks it, and clears away files that a crash left half made.
 * Returns a descriptor that holds the lock until it is closed, or -1. */
int journal_directory_claim(const char *dir, filterd_error *error);

/* Sets the error to "cannot VERB PATH: " and errno's text, and returns false. */
bool journal_io_failed(filterd_error *error, const char *verb, const char *path);

/* As pread and pwrite, but until all is done. A read is short only at the end of the file. */
ssize_t journal_read_at(int fd, void *data, size_t size, uint64_t offset);
bool journal_write_at(int fd, const void *data, size_t size, uint64_t offset);

/* Makes the entry of a new or renamed file durable. */
bool journal_sync_parent(const char *path, filterd_error *error);

/* Where a file is written before journal_publish syncs it and gives it its name. */
journal_path journal_draft_path(const char *path);
bool journal_publish(int draft_fd, const char *path, filterd_error *error);

/* Moves a file into damaged/, or with `keep` copies it there. */
bool journal_set_aside(const char *dir, const char *path, bool keep, filterd_error *error);

/* Nanoseconds since 1970. */
int64_t journal_clock(void);
