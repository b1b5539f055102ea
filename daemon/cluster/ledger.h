/* Which of a partition's batches a replay has sent the estimates of. It goes by their numbers,
 * since a batch may lie elsewhere in another copy of the log. */
#pragma once

#include "daemon/cluster/wire.h"

typedef struct {
    uint64_t session, batch; /* the last that was sent */
    uint64_t sent, read;     /* digests of its estimates: as sent, and in this reading */
} ledger_entry;

/* Starts as {0}. */
typedef struct {
    filterd_bytes entries;
} ledger;

/* Finds or adds it. Valid until the next call. */
ledger_entry *ledger_of(ledger *self, uint64_t session);

/* For a batch that has been run, and sent if it is past the last. False if those that were sent in
 * an earlier reading have now come out differently. */
bool ledger_note(ledger_entry *entry, uint64_t batch, uint64_t digest, bool sent);

/* Before another reading. Only one that begins where the last did can be compared with it. */
void ledger_turn_back(ledger *self, bool comparable);
