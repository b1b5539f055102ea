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

/* A step of learning may have led to values at which the model has none, such as a negative
 * variance. Every later tick would then be refused too, so this one tries those of before. */
static void run_with_proven_values(filterd_engine *engine, const filterd_tick *tick,
                                   filterd_estimate *out)
{
    double undo[FILTERD_MAX_ADAPTED];
    adapt_step_back(tick->stream, undo);
    run_alone(engine, tick, out, ADMIT_USUAL);
    if (out->status != FILTERD_ACCEPTED)
        adapt_restore(tick->stream, undo);
}

void block_run(filterd_engine *engine)
{
    filter_block *block = &engine->block;
    const seat_set unseated = block->refused;
    if (engine->learns)
        engine_adapter(engine)->begin(engine_adapter(engine), block);
    if (engine->work[FILTERD_REFERENCE])
        engine_methods(engine, FILTERD_REFERENCE)->update(engine->work[FILTERD_REFERENCE], block);
    if (engine->learns)
        engine_adapter(engine)->probe(engine_adapter(engine), block);
    commit_block(engine);

    const filterd_tick *ticks = engine->given;
    filterd_estimate *out = block->out;
    const seat_set restarts = block->restarts, deferred = block->deferred;
    for (seat_set left = block->refused & ~unseated; left; left &= left - 1) {
        size_t k = (size_t)__builtin_ctz(left);
        if (deferred >> k & 1)
            run_alone(engine, &ticks[k], &out[k], ADMIT_CAREFUL);
        else if (adapt_has_moved(ticks[k].stream))
            run_with_proven_values(engine, &ticks[k], &out[k]);
        else if (restarts >> k & 1)
            run_alone(engine, &ticks[k], &out[k], ADMIT_RESTART);
    }
}

void block_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    run_alone(engine, tick, out, ADMIT_USUAL);
}
