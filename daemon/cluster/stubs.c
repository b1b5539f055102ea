#include "daemon/cluster/stubs.h"

void stubs_forget(stubs *self, const hub_sender *sender)
{
    stubs_run *runs = (stubs_run *)self->runs.data;
    for (size_t i = 0; i < self->runs.size / sizeof *runs; i++)
        if (runs[i].sender == sender)
            runs[i].sender = NULL;
    if (self->last.sender == sender)
        self->last.sender = NULL;
}

void stubs_tell(stubs *self, uint32_t tick, hub_outcome *outcome, stats *counters)
{
    if (tick >= self->last.end)
        return;
    stubs_run *run = (stubs_run *)self->runs.data;
    for (size_t left = self->runs.size / sizeof *run; left > 1; left -= left / 2)
        if (run[left / 2 - 1].end <= tick)
            run += left / 2;
    if (outcome->code) {
        counters->refused[outcome->code]++;
        run->model->refused += outcome->code != RPC_DUPLICATE && outcome->code != RPC_BAD_NAME;
        run->refused++;
    }
    outcome->tag = run->tag;
    if (run->sender)
        run->sender->done(run->sender, outcome);
}

void stubs_count(const stubs *self, int64_t latency, stats *counters)
{
    const stubs_run *runs = (const stubs_run *)self->runs.data;
    uint64_t accepted = 0;
    for (size_t i = 0; i < self->runs.size / sizeof *runs; i++) {
        uint32_t count = runs[i].end - (i ? runs[i - 1].end : 0) - runs[i].refused;
        runs[i].model->ticks += count;
        accepted += count;
    }
    counters->ticks += accepted;
    counters->batches += accepted > 0;
    stats_add_latency(counters, latency, accepted);
}
