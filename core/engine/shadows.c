#include "core/engine/shadows.h"

#include <math.h>
#include <stdlib.h>

/* Consecutive seats of a set, which lie in the runner's block from `at` on. */
typedef struct {
    shadow_set *set;
    size_t seat, at, count;
} shadow_span;

/* A variable in the engine's own seats. */
typedef struct {
    double values[FILTER_BLOCK];
    uint64_t run; /* for which they were loaded */
} loaded_column;

struct shadow_runner {
    filter_block block; /* first, so that block->load finds the runner */
    const filter_block *real;
    double *const *y;
    size_t rank;
    uint64_t runs;          /* so far */
    loaded_column *columns; /* per slot: at the previous tick, and now */
    shadow_span spans[FILTER_BLOCK];
    size_t span_count;
    const filter_methods *methods;
    void *work;
    size_t capacity;
    filterd_estimate out[FILTER_BLOCK];
};

static void load(const filter_block *block, size_t slot, bool now, double *column)
{
    const shadow_runner *runner = (const shadow_runner *)block;
    loaded_column *real = &runner->columns[2 * slot + now];
    if (real->run != runner->runs)
        runner->real->load(runner->real, slot, now, real->values);
    real->run = runner->runs;
    for (const shadow_span *span = runner->spans; span < runner->spans + runner->span_count;
         span++) {
        const double *from = span->set->slot == slot ? span->set->value : real->values;
        memcpy(column + span->at, from + span->seat, span->count * sizeof *column);
    }
}

shadow_runner *shadows_new(const filterd_model *model, arena *pool)
{
    const filter *reference = model->filters[FILTERD_REFERENCE];
    shadow_runner *runner = arena_alloc(pool, 1, sizeof *runner);
    *runner = (shadow_runner){
        .block = {.out = runner->out, .model = model, .ungated = true, .load = load},
        .columns = arena_alloc(pool, 2 * model->mean_slot, sizeof *runner->columns),
        .methods = reference->methods,
        .work = reference->methods->work_new(reference, model),
        .capacity = reference->capacity ? reference->capacity : FILTER_BLOCK};
    for (size_t k = 0; k < FILTER_BLOCK; k++)
        runner->block.values[k] = runner->out[k].values =
            arena_alloc(pool, model->info.layout.size, sizeof(double));
    return runner;
}

void shadows_free(shadow_runner *runner)
{
    runner->methods->work_free(runner->work);
}

static void seat_span(shadow_runner *runner, shadow_set *set, size_t seat, size_t count)
{
    filter_block *block = &runner->block;
    const filter_block *real = runner->real;
    runner->spans[runner->span_count++] = (shadow_span){set, seat, block->count, count};
    for (size_t k = block->count, end = seat + count; seat < end; k++, seat++) {
        block->dt[k] = real->dt[seat];
        block->age[k] = real->age[seat];
        block->data[k] = set->data[seat];
        block->y[k] = runner->y[seat];
        block->out[k].flags = 0;
    }
    if (set->slot != FORMULA_NO_SLOT)
        block->no_nis |= (seat_set)(((UINT64_C(1) << count) - 1) << block->count);
    block->count += count;
}

/* Runs the seated shadows, and leaves the block empty. */
static void run_block(shadow_runner *runner, bool careful)
{
    filter_block *block = &runner->block;
    const filterd_engine_layout *parts = &block->model->info.layout.engine[FILTERD_REFERENCE];
    const size_t loglik = parts->loglik, nis = parts->nis;
    block->careful = careful;
    block->rank = runner->rank;
    block->refused = block->deferred = 0;
    runner->methods->update(runner->work, block);
    runner->methods->commit(runner->work, block);
    free(block->next_spill);
    block->next_spill = NULL;

    shadow_span deferred[FILTER_BLOCK];
    size_t waiting = 0;
    for (const shadow_span *span = runner->spans; span < runner->spans + runner->span_count;
         span++) {
        shadow_set *set = span->set;
        for (size_t k = span->at, seat = span->seat; k < span->at + span->count; k++, seat++) {
            set->loglik[seat] = block->values[k][loglik];
            set->nis[seat] = block->values[k][nis];
            if (!(block->refused >> k & 1))
                continue;
            set->loglik[seat] = NAN;
            if (block->deferred >> k & 1 && !careful)
                deferred[waiting++] = (shadow_span){set, seat, 0, 1};
            else
                set->seats &= ~((seat_set)1 << seat);
        }
    }
    block->count = runner->span_count = 0;
    block->no_nis = 0;
    for (size_t i = 0; i < waiting; i++) {
        seat_span(runner, deferred[i].set, deferred[i].seat, 1);
        run_block(runner, true);
    }
}

void shadows_run(shadow_runner *runner, const filter_block *block, size_t rank, double *const *y,
                 shadow_set *sets, size_t count)
{
    const bool careful = block->starts || rank || block->spill;
    const size_t most = careful ? 1 : runner->capacity;
    runner->real = block;
    runner->y = y;
    runner->rank = rank;
    runner->runs++;
    runner->block.starts = block->starts;
    runner->block.spill = block->spill;
    for (shadow_set *set = sets; set < sets + count; set++)
        for (uint64_t left = set->seats; left;) {
            size_t first = (size_t)__builtin_ctzll(left), room = most - runner->block.count;
            size_t length = (size_t)__builtin_ctzll(~(left >> first));
            length = length < room ? length : room;
            seat_span(runner, set, first, length);
            left &= UINT64_MAX << (first + length);
            if (length == room)
                run_block(runner, careful);
        }
    if (runner->block.count)
        run_block(runner, careful);
}
