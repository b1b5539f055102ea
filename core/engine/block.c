/* Runs the seated ticks. */

#include "core/engine/work.h"

/* Rough costs, which decide only where a tick runs. */
#define TICK_NS 100
#define PRODUCT_NS 0.5
#define MIXTURE_PRODUCT_NS 8
#define BLOCK_NS 1e6 /* the most that a block is meant to take */
#define FEWEST_LANES 8
#define DEAR_TICK_NS 5000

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

static double learned_ns(const filterd_model *model)
{
    double sum = 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        sum += model->filters[kind] ? model->filters[kind]->tick_ns : 0;
    return sum;
}

/* Without what adapting adds. */
static double reference_ns(const filterd_model *model)
{
    double size = model->info.has_reference ? (double)(model->system.n + model->info.channels) : 0;
    return TICK_NS + (model->info.exact ? PRODUCT_NS : MIXTURE_PRODUCT_NS) * size * size * size;
}

double filterd_model_tick_ns(const filterd_model *model)
{
    return reference_ns(model) * (double)(1 + model->info.adapted) + learned_ns(model);
}

void block_weigh(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    double each = filterd_model_tick_ns(model);
    size_t fit = (size_t)(BLOCK_NS / each), fewest = model->info.exact ? FEWEST_LANES : 1;
    fit = fit > fewest ? fit : fewest;
    engine->capacity = fit < engine->capacity ? fit : engine->capacity;
    engine->reference_ns = reference_ns(model);
    engine->learned_ns = learned_ns(model);
    engine->may_be_dear =
        each > DEAR_TICK_NS || history_may_be_long(model) || engine->work[FILTERD_VARIATIONAL];
}

static bool may_run(filterd_engine *engine)
{
    filter_block *block = &engine->block;
    void *variational = engine->work[FILTERD_VARIATIONAL];
    double work = engine->reference_ns * (double)block->count +
                  engine->learned_ns * (double)(block->count + engine->unflushed);
    for (size_t k = 0; k < block->count; k++) {
        if (engine->mode == RUN_LIVE)
            work += BYTE_NS * (double)history_to_move(engine->given[k].stream);
        if (variational)
            work += engine_methods(engine, FILTERD_VARIATIONAL)->gap_ns(variational, block->dt[k]);
    }
    return filter_may_spend(block, 0, work);
}

void block_run(filterd_engine *engine)
{
    filter_block *block = &engine->block;
    if (engine->mode == RUN_LIVE)
        filter_spend_anew(block);
    if (block->pace && (engine->may_be_dear || engine->mode != RUN_LIVE) && !may_run(engine))
        return;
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
        if (out[k].status == FILTERD_PUT_OFF)
            continue;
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
