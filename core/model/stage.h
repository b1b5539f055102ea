/* Evaluates the coefficients that vary, for all of a block's ticks at once. */
#pragma once

#include "core/model/compiled.h"

/* Scratch for one model: rows of FILTER_BLOCK. */
typedef struct {
    double *columns; /* one for each variable */
    double *stack;   /* one for each of a stage's formulas, and those that they use meanwhile */
} stage_work;

/* Seat k's coefficient i goes to coefficients[place[k] + i * spacing]. The spacing is a power of
 * two, and the seats lie side by side in groups of that many. */
typedef struct {
    double *coefficients;
    size_t spacing;
    const size_t *place;
} stage_target;

stage_work stage_work_new(const filterd_model *model, arena *pool);

/* The target for a block of one, with its coefficients side by side. */
stage_target stage_plain(double *coefficients);

/* `now` is as in block->load. Refuses the ticks at which a formula has no finite value. */
void stage_run(stage_work *work, filter_block *block, model_stage_kind kind, bool now,
               stage_target to);

/* The stages of the step, unless the block starts, and of the readings, each at the moment that its
 * section reads. */
void stage_run_tick(stage_work *work, filter_block *block, stage_target to);
