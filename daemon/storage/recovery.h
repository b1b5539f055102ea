/* From the data directory to the streams as they were. */
#pragma once

#include "daemon/server.h"
#include "daemon/storage/stored_models.h"

typedef struct {
    uint64_t end;               /* the journal is whole up to this position */
    journal_summary checkpoint; /* that it started from, without its models */
    bool cut_short;             /* the journal ended before what was synced */
    double seconds;
} recovery_result;

/* Fills the hub and the list of models. */
bool recovery_run(server *host, stored_models *models, recovery_result *out, filterd_error *error);
