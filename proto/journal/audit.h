/* Checks every checksum in a data directory, and on request makes it usable again. */
#pragma once

#include <stdatomic.h>

#include "proto/journal/checkpoint.h"

/* The last two need the directory's lock. */
typedef enum {
    JOURNAL_AUDIT_LOOK,
    JOURNAL_AUDIT_TIDY,   /* damaged checkpoints move to damaged/ */
    JOURNAL_AUDIT_REPAIR, /* so do other files, and what they held is declared lost */
} journal_audit_mode;

typedef struct {
    const char *dir;
    journal_audit_mode mode;
    uint64_t until; /* the journal is read up to here; 0 for all of it, with its records */
    const atomic_bool *cancel; /* or NULL */
    void (*report)(void *context, const char *message);
    void *context;

    /* Results. */
    size_t problems, segments, checkpoints, models, gaps;
    uint64_t first, end; /* positions */
    uint64_t ticks, lost_bytes;
} journal_audit;

/* False if the audit itself could not go on; damage only counts among the problems. */
bool journal_audit_run(journal_audit *audit, filterd_error *error);
