/* Runs the seated ticks. */

#include "core/engine/work.h"

static void run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                      admit_kind kind)
{
    if (admit_alone(engine, tick, out, kind))
        commit_waiting(engine);
    else if (engine->block.count)
        block_run(engine);
}

void block_run(filterd_engine *engine)
{
    filter_block *block = &engine->block;
    if (engine->work[FILTERD_REFERENCE])
        engine_methods(engine, FILTERD_REFERENCE)->update(engine->work[FILTERD_REFERENCE], block);
    commit_block(engine);

    const filterd_tick *ticks = engine->ticks;
    filterd_estimate *out = block->out;
    const seat_set restarts = block->restarts;
    for (seat_set left = restarts | block->deferred; left; left &= left - 1) {
        size_t k = (size_t)__builtin_ctz(left);
        run_alone(engine, &ticks[k], &out[k], restarts >> k & 1 ? ADMIT_RESTART : ADMIT_CAREFUL);
    }
}

void block_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    run_alone(engine, tick, out, ADMIT_USUAL);
}
