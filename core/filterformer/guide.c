#include "core/filterformer/guide.h"

#include <math.h>
#include <string.h>

#include "core/model/compiled.h"

/* A state is this. With coefficients, the formulas' variables at the last tick follow, up to the
 * end of the path, and then a frozen guide's law. */
typedef struct {
    uint64_t started;
    double numbers[];
} guide_state;

struct ff_guide_work {
    filter_block
        block; /* of one tick, for the frozen filter; first, so that `load` finds the rest */
    const ff_guide *guide;
    const formula *formulas[FF_MAX_COEFFICIENTS];
    bool reads_now[FF_MAX_COEFFICIENTS];
    double coefficients[FF_MAX_COEFFICIENTS];
    double *before, *now; /* the variables, as filter_block's `load` gives them */
    filterd_estimate estimate;
    double *data; /* stands for a stream's */
    void *filter_work;
    arena *pool;
};

ff_guide *ff_guide_new(const filterd_model *model, arena *pool)
{
    ff_guide *guide = arena_alloc(pool, 1, sizeof *guide);
    *guide =
        (ff_guide){.model = model, .states = model->info.states, .channels = model->info.channels};
    guide->of_state = arena_alloc(pool, guide->states, sizeof *guide->of_state);
    guide->innovation = arena_alloc(pool, guide->channels, sizeof(double));
    return guide;
}

void ff_guide_free(ff_guide *guide)
{
    if (guide)
        filterd_model_release(guide->frozen);
}

/* NULL if the coefficient is constant. Entries of the same text share a formula. */
static formula *formula_at(const filterd_model *model, size_t at)
{
    for (const model_stage *stage = model->stages; stage < model->stages + STAGE_PRIOR; stage++)
        for (size_t i = 0; i < stage->entry_count; i++)
            if (stage->entries[i].coefficient == at)
                return &stage->formulas[stage->entries[i].formula];
    for (size_t i = 0; i < model->terms.count; i++)
        if (model->terms.items[i].coefficient == at)
            return &model->terms.items[i].formula;
    return NULL;
}

static bool matters(const filterd_model *model, size_t at, const formula *f)
{
    const reference_system *sys = &model->system;
    const path_layout *path = &model->path;
    if (!model->info.exact)
        return formula_reads(f, SLOT_T, SLOT_DT) || formula_reads(f, SLOT_PATH, path->own);
    bool moves_mean = at - sys->c < sys->n || at - sys->h0 < sys->channels;
    return !moves_mean && formula_reads(f, SLOT_PATH + path->last, path->own - path->last);
}

void ff_guide_list_coefficients(ff_guide *guide)
{
    const filterd_model *model = guide->model;
    for (size_t at = 0; at < model->system.size; at++) {
        const formula *f = formula_at(model, at);
        bool wanted = f && matters(model, at, f) && guide->coefficient_count < FF_MAX_COEFFICIENTS;
        for (size_t i = 0; wanted && i < guide->coefficient_count; i++)
            wanted = formula_at(model, guide->coefficients[i].at) != f;
        if (wanted)
            guide->coefficients[guide->coefficient_count++] = (ff_coefficient){.at = at};
    }
}

static size_t kept_variables(const ff_guide *guide)
{
    return guide->coefficient_count ? SLOT_PATH + guide->model->path.size : 0;
}

/* The frozen model is the model again, with a number in place of each frozen formula. */
static bool freeze(ff_guide *guide, const ff_coefficient *coefficient)
{
    const filterd_model_info *info = &guide->model->info;
    if (!guide->frozen && info->exact)
        guide->frozen =
            filterd_model_new(info->spec, &(filterd_model_options){.params = info->params}, NULL);
    if (!guide->frozen)
        return false;
    program *number = arena_alloc(guide->frozen->pool, 1, sizeof *number + sizeof(program_step));
    program_append(number, (program_step){.op = OP_NUMBER, .number = coefficient->centre});
    number->depth = 1;
    formula_at(guide->frozen, coefficient->at)->program = number;
    return true;
}

bool ff_guide_plan(ff_guide *guide)
{
    filterd_model_release(guide->frozen);
    guide->frozen = NULL;
    for (size_t i = 0; i < guide->coefficient_count; i++) {
        const ff_coefficient *coefficient = &guide->coefficients[i];
        if (!formula_at(guide->model, coefficient->at) ||
            (coefficient->frozen && !freeze(guide, coefficient)))
            return false;
    }
    size_t law = guide->frozen ? system_law_size(guide->model->system.n) : 0;
    guide->state_bytes = sizeof(guide_state) + (kept_variables(guide) + law) * sizeof(double);
    return true;
}

static void load_variable(const filter_block *block, size_t slot, bool now, double *column)
{
    const ff_guide_work *work = (const ff_guide_work *)block;
    *column = (now ? work->now : work->before)[slot];
}

ff_guide_work *ff_guide_work_new(const ff_guide *guide)
{
    const filterd_model *model = guide->model;
    const reference_system *sys = &model->system;
    arena *pool = arena_new();
    ff_guide_work *work = arena_alloc(pool, 1, sizeof *work);
    work->guide = guide;
    work->pool = pool;
    work->before = arena_alloc(pool, model->slots, sizeof(double));
    work->now = arena_alloc(pool, model->slots, sizeof(double));
    for (size_t i = 0; i < guide->states; i++)
        work->before[model->mean_slot + i] = work->now[model->mean_slot + i] =
            guide->of_state[i].point;
    for (size_t i = 0; i < guide->coefficient_count; i++) {
        work->formulas[i] = formula_at(model, guide->coefficients[i].at);
        work->reads_now[i] = sys->steps || guide->coefficients[i].at >= sys->h0;
    }
    if (!guide->frozen)
        return work;
    const filter *frozen = guide->frozen->filters[FILTERD_REFERENCE];
    work->filter_work = frozen->methods->work_new(frozen, guide->frozen);
    work->data = arena_alloc(pool, guide->frozen->stream.size, sizeof(double));
    work->estimate.values = arena_alloc(pool, guide->frozen->info.layout.size, sizeof(double));
    work->block = (filter_block){.out = &work->estimate,
                                 .model = guide->frozen,
                                 .count = 1,
                                 .load = load_variable,
                                 .own_y = arena_alloc(pool, guide->channels, sizeof(double))};
    return work;
}

void ff_guide_work_free(ff_guide_work *work)
{
    if (!work)
        return;
    if (work->filter_work)
        work->guide->frozen->filters[FILTERD_REFERENCE]->methods->work_free(work->filter_work);
    arena_free(work->pool);
}

/* Coefficients read the path as it was before the tick, which the stream no longer has. */
static void move_variables(ff_guide_work *work, double *kept, const learned_view *view)
{
    const filterd_model *model = work->guide->model;
    size_t bytes = kept_variables(work->guide) * sizeof(double);
    memcpy(work->before, kept, bytes);
    memcpy(work->now, kept, bytes);
    if (model->info.reads_time) {
        double column[FILTER_BLOCK];
        view->block->load(view->block, SLOT_T, true, column);
        work->now[SLOT_T] = kept[SLOT_T] = column[view->seat];
    }
    for (size_t slot = model->rounding_slot; slot < model->mean_slot; slot++) {
        double column[FILTER_BLOCK];
        view->block->load(view->block, slot, true, column);
        work->now[slot] = column[view->seat];
    }
    work->now[SLOT_CLOCK] = kept[SLOT_CLOCK] = (double)view->t / 1e9;
    work->before[SLOT_DT] = work->now[SLOT_DT] = view->dt;
    memcpy(work->now + SLOT_PATH, view->inputs, model->path.last * sizeof(double));
    memcpy(kept + SLOT_PATH, view->inputs, model->path.size * sizeof(double));
}

/* False, with the law unchanged, if the tick needs more than the filter's usual arithmetic. */
static bool run_frozen(ff_guide_work *work, double *law, const learned_view *view)
{
    const filterd_model *frozen = work->guide->frozen;
    const filter_methods *methods = frozen->filters[FILTERD_REFERENCE]->methods;
    size_t law_bytes = system_law_size(frozen->system.n) * sizeof(double);
    filter_block *block = &work->block;
    memcpy(work->data, work->before + SLOT_PATH, frozen->path.size * sizeof(double));
    memcpy(work->data + frozen->stream.law, law, law_bytes);
    block->data[0] = work->data;
    block->values[0] = block->y[0] =
        memcpy(work->estimate.values, view->y, frozen->info.channels * sizeof(double));
    block->dt[0] = view->dt;
    block->refused = block->restarts = block->deferred = 0;
    methods->update(work->filter_work, block);
    if (block->refused)
        return false;
    methods->commit(work->filter_work, block);
    memcpy(law, work->data + frozen->stream.law, law_bytes);
    return true;
}

ff_guide_tick ff_guide_step(ff_guide_work *work, void *state, const learned_view *view)
{
    const ff_guide *guide = work->guide;
    guide_state *kept = state;
    ff_guide_tick tick = {.law = view->reference, .coefficients = work->coefficients};
    bool started = kept->started && !view->first;
    kept->started = true;
    if (!guide->coefficient_count)
        return tick;
    move_variables(work, kept->numbers, view);
    for (size_t i = 0; i < guide->coefficient_count; i++)
        work->coefficients[i] =
            started
                ? formula_value(work->formulas[i], work->reads_now[i] ? work->now : work->before)
                : NAN;
    if (!guide->frozen)
        return tick;

    /* Starts, diffuse laws and a gate's shifts are left to the reference. */
    const filter_block *live = view->block;
    double *law = kept->numbers + kept_variables(guide);
    bool rare = live->careful && !(live->out->flags & FILTERD_FLAG_OUTLIER);
    tick.exact = !started || rare || live->rank || live->spill || !run_frozen(work, law, view);
    if (tick.exact)
        memcpy(law, live->data[view->seat] + guide->model->stream.law,
               system_law_size(guide->model->system.n) * sizeof(double));
    else
        tick.law = work->estimate.values + guide->channels;
    return tick;
}
