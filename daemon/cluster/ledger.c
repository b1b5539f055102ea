#include "daemon/cluster/ledger.h"

ledger_entry *ledger_of(ledger *self, uint64_t session)
{
    ledger_entry *all = (ledger_entry *)self->entries.data;
    for (size_t i = 0; i < self->entries.size / sizeof *all; i++)
        if (all[i].session == session)
            return &all[i];
    ledger_entry *added = wire_add(&self->entries, sizeof *added);
    *added = (ledger_entry){.session = session};
    return added;
}

bool ledger_note(ledger_entry *entry, uint64_t batch, uint64_t digest, bool sent)
{
    entry->read += digest;
    if (sent) {
        entry->batch = batch;
        entry->sent = entry->read;
    }
    return batch != entry->batch || entry->read == entry->sent;
}

void ledger_turn_back(ledger *self, bool comparable)
{
    ledger_entry *all = (ledger_entry *)self->entries.data;
    for (size_t i = 0; i < self->entries.size / sizeof *all; i++) {
        all[i].sent = comparable ? all[i].sent : 0;
        all[i].read = 0;
    }
}
