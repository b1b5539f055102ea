#include "core/engine/shadows.h"

#include <math.h>
#include <stdlib.h>

struct shadow_runner {
    filter_block block; /* first, so that block->load finds the runner */
    const filter_block *real;
    const shadow *seated;
    const filter_methods *methods;
    void *work;
    size_t capacity;
    filterd_estimate out[FILTER_BLOCK];
};

static void load(const filter_block *block, size_t slot, bool now, double *column)
{
    const shadow_runner *runner = (const shadow_runner *)block;
    double real[FILTER_BLOCK];
    runner->real->load(runner->real, slot, now, real);
    for (size_t k = 0; k < block->count; k++) {
        const shadow *each = &runner->seated[k];
        column[k] = each->slot == slot ? each->value : real[each->seat];
    }
}

shadow_runner *shadows_new(const filterd_model *model, arena *pool)
{
    const filter *reference = model->filters[FILTERD_REFERENCE];
    shadow_runner *runner = arena_alloc(pool, 1, sizeof *runner);
    *runner = (shadow_runner){
        .block = {.out = runner->out, .model = model, .ungated = true, .load = load},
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

/* Returns the seats that must run again by themselves. */
static seat_set run_block(shadow_runner *runner, shadow *shadows, size_t count, bool careful)
{
    filter_block *block = &runner->block;
    const filterd_engine_layout *at = &block->model->info.layout.engine[FILTERD_REFERENCE];
    runner->seated = shadows;
    block->count = count;
    block->careful = careful;
    block->refused = block->deferred = 0;
    for (size_t k = 0; k < count; k++) {
        block->dt[k] = runner->real->dt[shadows[k].seat];
        block->age[k] = runner->real->age[shadows[k].seat];
        block->data[k] = shadows[k].data;
        block->y[k] = shadows[k].y;
        block->out[k].flags = 0;
    }
    runner->methods->update(runner->work, block);
    runner->methods->commit(runner->work, block);
    free(block->next_spill);
    block->next_spill = NULL;
    for (size_t k = 0; k < count; k++) {
        shadows[k].filtered = !(block->refused >> k & 1);
        shadows[k].loglik = shadows[k].filtered ? block->values[k][at->loglik] : NAN;
        shadows[k].nis = block->values[k][at->nis];
    }
    return block->deferred;
}

void shadows_run(shadow_runner *runner, const filter_block *block, size_t rank, shadow *shadows,
                 size_t count)
{
    const bool careful = block->starts || rank || block->spill;
    const size_t most = careful ? 1 : runner->capacity;
    runner->real = block;
    runner->block.starts = block->starts;
    runner->block.spill = block->spill;
    for (size_t first = 0; first < count; first += most) {
        runner->block.rank = rank;
        seat_set left = run_block(runner, shadows + first,
                                  count - first < most ? count - first : most, careful);
        for (; left; left &= left - 1)
            run_block(runner, shadows + first + __builtin_ctz(left), 1, true);
    }
}
