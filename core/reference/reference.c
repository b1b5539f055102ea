#include "core/reference/reference.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/reference/prior.h"
#include "core/reference/work.h"

static void reference_free(filter *self)
{
    free(self);
}

static void *work_new(const filter *self, const filterd_model *model)
{
    const reference_system *sys = &model->system;
    size_t n = sys->n, m = sys->channels;
    arena *pool = arena_new();
    reference_work *work = arena_alloc(pool, 1, sizeof *work);
    *work = (reference_work){
        .model = model,
        .sys = sys,
        .pool = pool,
        .stages = stage_work_new(model, pool),
        .lanes = lanes_new(sys, ((const reference_filter *)self)->kernel),
        .nowhere = arena_alloc(pool, model->stream.size, sizeof(double)),
        .coefficients = arena_alloc(pool, sys->size, sizeof(double)),
        .y = arena_alloc(pool, m, sizeof(double)),
        .prior = belief_new(n, pool),
        .stepper = stepper_new(sys, pool),
        .rounded = arena_alloc(pool, system_law_size(n) + n * n, sizeof(double)),
        .result = arena_alloc(pool, lanes_result_size(sys), sizeof(double)),
        .strikes = arena_alloc(pool, m, sizeof(double)),
        .widened = arena_alloc(pool, n, sizeof(double)),
    };
    memcpy(work->coefficients, sys->value, sys->size * sizeof(double));
    work->lanes->from_at = model->stream.law;
    if (model->reads_innovations)
        work->lanes->z2 = arena_alloc(pool, m * FILTER_BLOCK, sizeof(double));
    return work;
}

static void work_free(void *scratch)
{
    reference_work *work = scratch;
    lanes_free(work->lanes);
    stepper_free(&work->stepper);
    wide_pool_free(&work->numbers);
    filterd_bytes_free(&work->saved);
    arena_free(work->pool);
}

/* With `path` a channel counts by its move. */
static void fill_readings(const reference_work *work, const filter_block *block)
{
    for (size_t j = 0; j < work->sys->channels; j++) {
        double *y = work->lanes->y + j * FILTER_BLOCK;
        size_t last = work->model->path.last + j;
        if (work->sys->path)
            for (size_t k = 0; k < block->count; k++)
                y[k] = block->y[k][j] - block->data[k][last];
        else
            for (size_t k = 0; k < block->count; k++)
                y[k] = block->y[k][j];
    }
}

static void fill_lanes(reference_work *work, filter_block *block)
{
    reference_lanes *lanes = work->lanes;
    stage_run_tick(&work->stages, block,
                   (stage_target){lanes->coefficients, lanes->width, lanes->place});
    fill_readings(work, block);
    /* An empty lane repeats the one before, which keeps its numbers tame and its gap no longer. */
    size_t k = block->count;
    for (; k & (lanes->width - 1); k++) {
        block->data[k] = block->data[k - 1];
        block->dt[k] = block->dt[k - 1];
    }
    lanes->groups = k >> __builtin_ctzll(lanes->width);
    double sigmas = block->ungated ? 0 : work->model->info.spec->gate.sigmas;
    lanes->gate = sigmas * sigmas;
    lanes->from = block->data;
    lanes->dt = block->dt;
}

static void filter_in_lanes(reference_work *work, filter_block *block)
{
    fill_lanes(work, block);
    work->lanes->kernel->filter(work->lanes);
}

static void sweep(void *scratch, filter_block *block, filter_sweep *ticks)
{
    reference_work *work = scratch;
    reference_lanes *lanes = work->lanes;
    const stream_layout *at = &work->model->stream;
    size_t m = work->sys->channels;
    fill_lanes(work, block);
    if (block->refused)
        return;
    /* An empty lane repeats all of the one before, so that it cannot stop the others. */
    for (size_t k = block->count; k & (lanes->width - 1); k++)
        for (size_t i = 0; i < work->sys->size * lanes->width; i += lanes->width)
            lanes->coefficients[lanes->place[k] + i] = lanes->coefficients[lanes->place[k - 1] + i];
    lanes->sweep = ticks;
    lanes->kernel->sweep(lanes);
    lanes->sweep = NULL;
    lanes->kernel->scatter(lanes, system_law_size(work->sys->n), lanes->law, block->data,
                           block->count, at->law);
    for (size_t j = 0; lanes->gate > 0 && j < m; j++) {
        size_t i = 0;
        while (i < ticks->done && isnan(ticks->y[i * m + j]))
            i++;
        for (size_t k = 0; i < ticks->done && k < block->count; k++)
            block->data[k][at->strikes + j] = 0;
    }
}

static void report_z(const reference_lanes *lanes, filter_block *block)
{
    size_t m = lanes->sys->channels;
    const double *innovations = lanes->result + lanes_innovation_at(lanes->sys) * lanes->width;
    for (size_t k = 0; k < block->count; k++)
        for (size_t j = 0; j < m; j++)
            block->z[k * m + j] = copysign(sqrt(lanes->z2[j * FILTER_BLOCK + k]),
                                           innovations[j * lanes->width + lanes->place[k]]);
}

/* A reading that the gate drops leaves the very bits that a missing one would. */
static void redo_without_outliers(reference_work *work, filter_block *block)
{
    const reference_lanes *lanes = work->lanes;
    filter_in_lanes(work, block);
    if (lanes->unusual & 1)
        return;
    lanes_read(lanes, lanes->law, 0, system_law_size(work->sys->n), work->rounded);
    lanes_read(lanes, lanes->result, 0, lanes_result_size(work->sys) - 2, work->result);
}

static void update(void *scratch, filter_block *block)
{
    reference_work *work = scratch;
    if (!block->careful) {
        filter_in_lanes(work, block);
        if (block->z)
            report_z(work->lanes, block);
        for (size_t k = 0; work->lanes->unusual && k < block->count; k++)
            if (work->lanes->unusual >> k & 1)
                filter_defer(block, k);
        return;
    }
    bool in_doubles = !block->starts && !block->rank && !block->spill;
    careful_update(work, block);
    uint32_t gated = block->out->flags & (FILTERD_FLAG_OUTLIER | FILTERD_FLAG_SHIFT);
    if (in_doubles && !block->refused && !block->next_spill && gated == FILTERD_FLAG_OUTLIER)
        redo_without_outliers(work, block);
}

static void commit(void *scratch, filter_block *block)
{
    const reference_work *work = scratch;
    const reference_lanes *lanes = work->lanes;
    const stream_layout *at = &work->model->stream;
    size_t m = work->sys->channels;
    if (block->careful) {
        careful_commit(work, block);
        return;
    }
    for (seat_set left = block->refused; left; left &= left - 1)
        block->data[__builtin_ctz(left)] = work->nowhere;
    lanes->kernel->scatter(lanes, system_law_size(work->sys->n), lanes->law, block->data,
                           block->count, at->law);
    lanes->kernel->scatter(lanes, lanes_result_size(work->sys), lanes->result, block->values,
                           block->count, m);
    for (size_t j = 0; lanes->gate > 0 && j < m; j++)
        for (size_t k = 0; k < block->count; k++)
            if (!isnan(block->y[k][j]))
                block->data[k][at->strikes + j] = 0;
}

static double evaluate(void *scratch, const program *compiled, const double *variables)
{
    const reference_work *work = scratch;
    return wide_law_evaluate(&work->law, work->sys->states, compiled, variables,
                             work->model->mean_slot);
}

static bool accepts_spill(const filterd_model *model, const filter_spill *spill)
{
    wide_pool pool = {.bits = WIDE_HARDWARE};
    wide_law law;
    bool whole = wide_law_load(&law, &pool, model->system.n, spill);
    wide_pool_free(&pool);
    return whole && (!law.rank || model->diffuse_prior);
}

void reference_use_kernel(filterd_model *model, const lanes_kernel *kernel)
{
    reference_filter *self = (reference_filter *)model->filters[FILTERD_REFERENCE];
    self->kernel = kernel;
    self->base.capacity = lanes_capacity(&model->system, kernel);
}

filter *reference_new(filterd_model *model, filterd_error *error)
{
    static const filter_methods methods = {.free = reference_free,
                                           .work_new = work_new,
                                           .work_free = work_free,
                                           .commit = commit,
                                           .update = update,
                                           .sweep = sweep,
                                           .forecast = careful_forecast,
                                           .draw = draw_tick,
                                           .note = smoother_note,
                                           .smooth = smoother_run,
                                           .evaluate = evaluate,
                                           .accepts_spill = accepts_spill};
    if (!prior_compile(model, error))
        return NULL;
    reference_filter *self = memory_new(1, sizeof *self);
    self->kernel = lanes_kernel_for(&model->system, cpu_best());
    self->base = (filter){.methods = &methods,
                          .states = model->system.states,
                          .capacity = lanes_capacity(&model->system, self->kernel),
                          .system_hash = model->info.system_hash};
    return &self->base;
}
