/* Reads a journal's blocks in order, across segments, also while a daemon appends to it. */
#pragma once

#include "proto/journal/directory.h"

typedef struct {
    const char *dir;
    uint64_t position; /* of the next block; the caller may move it */
    uint64_t synced;
    journal_listing segments;
    uint64_t segment; /* the open one */
    int fd;
    filterd_bytes buffer; /* some of the open segment */
    uint64_t buffered;    /* where in its file that begins */
} journal_reader;

/* Borrows dir. `synced` is how far the journal is known to have been on disk. */
journal_reader journal_reader_open(const char *dir, uint64_t position, uint64_t synced);
void journal_reader_close(journal_reader *reader);

/* The block is valid until the next call. Only JOURNAL_OK moves the position; the last two
 * statuses set the error, which names the file and the byte.
 *
 * JOURNAL_END: no whole block follows. What is left of the last segment, if anything, is a torn
 * tail: the file is cut short, or the bytes are past those known to be synced. */
journal_status journal_reader_next(journal_reader *reader, journal_block *out,
                                   filterd_error *error);

/* After JOURNAL_DAMAGED, or JOURNAL_END short of `synced`: moves on to the next sound header, or
 * else to the next segment or to `synced`. */
void journal_reader_pass_damage(journal_reader *reader);

/* After JOURNAL_END: false if the journal is cut short, or ends before the cursor. */
bool journal_reader_check_end(const journal_reader *reader, uint64_t cursor, filterd_error *error);

/* Declares the positions from `start` to `end` lost, durably. Where no segment reaches `start`, it
 * makes one. */
bool journal_write_gap(const char *dir, uint64_t start, uint64_t end, filterd_error *error);
