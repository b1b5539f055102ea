/* The last tick id that a stream has taken from each of its sources. */
#pragma once

#include "core/base/bytes.h"

#define JOURNAL_MAX_SOURCE 255 /* bytes in a source's name */

/* Of one stream. Clients make up a source each time they start, so past this the source that has
 * been quiet longest is forgotten. */
#define JOURNAL_MAX_SOURCES 256

/* An id without a source has the source "". */
typedef struct {
    const char *source; /* borrowed, and not terminated */
    size_t source_size;
    int64_t number;
} journal_id;

typedef struct {
    int64_t last;
    char *source; /* terminated */
    size_t source_size;
} journal_source;

/* Starts as {0}. */
typedef struct {
    journal_source *items; /* the most recently set is last */
    size_t count;
} journal_ids;

void journal_ids_free(journal_ids *ids);

/* NULL if the stream has had no id from that source. */
journal_source *journal_ids_find(const journal_ids *ids, const journal_id *id);

/* Makes id its source's last. False if the source is too long, or memory runs out. */
bool journal_ids_set(journal_ids *ids, const journal_id *id);

void journal_ids_save(const journal_ids *ids, filterd_bytes *out);
bool journal_ids_load(journal_ids *ids, bytes_reader *in);
