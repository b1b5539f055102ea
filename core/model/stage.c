#include "core/model/stage.h"

#include <math.h>
#include <string.h>

stage_work stage_work_new(const filterd_model *model, arena *pool)
{
    size_t most = 0;
    for (const model_stage *stage = model->stages; stage < model->stages + STAGES; stage++)
        for (size_t i = 0; i < stage->formula_count; i++) {
            size_t rows = i + program_depth(stage->formulas[i].program);
            most = rows > most ? rows : most;
        }
    return (stage_work){arena_alloc(pool, model->mean_slot * FILTER_BLOCK, sizeof(double)),
                        arena_alloc(pool, most * FILTER_BLOCK, sizeof(double))};
}

stage_target stage_plain(double *coefficients)
{
    static const size_t first = 0;
    return (stage_target){coefficients, 1, &first};
}

void stage_run(stage_work *work, filter_block *block, model_stage_kind kind, bool now,
               stage_target to)
{
    const model_stage *stage = &block->model->stages[kind];
    for (size_t i = 0; i < stage->slot_count; i++)
        block->load(block, stage->slots[i], now, work->columns + stage->slots[i] * FILTER_BLOCK);
    for (size_t i = 0; i < stage->formula_count; i++) {
        double *values = work->stack + i * FILTER_BLOCK;
        program_run(stage->formulas[i].program, work->columns, FILTER_BLOCK, block->count, values);
        for (size_t k = 0; k < block->count; k++)
            if (!isfinite(values[k])) {
                filter_refuse(block, k, stage->formulas[i].cause, !now || stage->reads_past);
                values[k] = 0; /* an infinite F would be halved for a long time */
            }
    }
    for (size_t i = 0; i < stage->entry_count; i++) {
        const double *values = work->stack + stage->entries[i].formula * FILTER_BLOCK;
        double *entry = to.coefficients + stage->entries[i].coefficient * to.spacing;
        size_t k = 0;
        for (; to.spacing >= 4 && k + 4 <= block->count; k += 4)
            memcpy(entry + to.place[k], values + k, 4 * sizeof *values);
        for (; k < block->count; k++)
            entry[to.place[k]] = values[k];
    }
}

void stage_run_tick(stage_work *work, filter_block *block, stage_target to)
{
    const model_stage *stages = block->model->stages;
    if (!block->starts && stages[STAGE_BEFORE].formula_count)
        stage_run(work, block, STAGE_BEFORE, false, to);
    if (!block->starts && stages[STAGE_STEP].formula_count)
        stage_run(work, block, STAGE_STEP, true, to);
    if (stages[STAGE_READ].formula_count)
        stage_run(work, block, STAGE_READ, true, to);
}
