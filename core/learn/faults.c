#include "core/learn/faults.h"

fault_score score_faults(const scoreboard *board, uint64_t alarms)
{
    fault_score out = {0};
    double ticks[2][2] = {{0}};            /* by fault, then by alarm */
    bool found = false, justified = false; /* the present fault, and the present episode */
    int64_t began = 0;
    for (size_t i = 0; i < board->count; i++) {
        const scored_tick *tick = &board->ticks[i];
        bool first = !i || tick[-1].stream != tick->stream, on = tick->alarms & alarms;
        ticks[tick->fault][on]++;
        /* Each counts as a miss or a false alarm from its start, until it proves otherwise. */
        if (tick->fault && (first || !tick[-1].fault)) {
            out.misses++;
            found = false;
            began = tick->t;
        }
        if (on && (first || !(tick[-1].alarms & alarms))) {
            out.false_alarms++;
            justified = false;
        }
        if (!on || !tick->fault)
            continue;
        if (!found) {
            out.misses--;
            out.hits++;
            out.delay += (double)(int64_t)((uint64_t)tick->t - (uint64_t)began) / 1e9;
        }
        out.false_alarms -= !justified;
        found = justified = true;
    }
    out.delay /= (double)out.hits;
    out.f1 = 2 * ticks[1][1] / (2 * ticks[1][1] + ticks[1][0] + ticks[0][1]);
    out.false_share = ticks[0][1] / (ticks[0][0] + ticks[0][1]);
    return out;
}
