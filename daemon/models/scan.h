/* One look at the model directory, loading what has changed. It blocks, so it runs off the loop.
 *
 * Comparing stats sees edits, renames and swapped symbolic links alike, on any file system. */
#pragma once

#include "core/streams/hash.h"
#include "proto/model/load.h"

#define SCAN_MS 200

/* An editor or a copy may pause halfway, and may remove a file before it writes the new one. So a
 * change counts once it has stood for some scans, and a file that has gone is given longer. */
#define SCAN_SETTLE 2
#define SCAN_SETTLE_ABSENT 10

/* What is known of one model's files, from scan to scan. */
typedef struct {
    char *name;
    uint64_t seen, read;          /* digests of the stats: at the last scan; when last read */
    char hash[FILTERD_HASH_SIZE]; /* of the bytes last read */
    unsigned absent;              /* scans in a row that did not find it */
    unsigned unchanged;           /* scans in a row that found the same stats */
    unsigned parts;               /* a bit for each of its files that existed when last read */

    /* What the last scan found, which the caller takes over: a new model or an error. */
    const filterd_model *model;
    filterd_source source;
    char *error;
    UT_hash_handle hh;
} scan_entry;

/* Reads the files that have changed and settled, or with `now` all. False if the directory cannot
 * be listed. */
bool scan_directory(const char *directory, bool now, scan_entry **entries, filterd_error *error);

void scan_forget(scan_entry **entries, scan_entry *entry);
