#include "core/engine/rates.h"

#include <math.h>
#include <string.h>

/* A state passes for noise if a gap leaves less than exp(-MOST_DECAY) of it. */
#define MOST_DECAY 1.0

/* The factor by which a parameter is tried both ways. It is large, since nearby values may all
 * leave nothing that a double could show. */
#define TRIAL 1e3

struct rates {
    const filterd_model *model;
    const formula **diagonal; /* per parameter: the first entry on F's diagonal that reads it */
    double *columns;          /* of the variables, one for each slot */
    double *variables;
};

rates *rates_new(const filterd_model *model, arena *pool)
{
    const reference_system *sys = &model->system;
    const model_stage *stage = &model->stages[sys->steps ? STAGE_STEP : STAGE_BEFORE];
    const formula **diagonal = arena_alloc(pool, model->info.adapted, sizeof(formula *));
    bool any = false;
    for (size_t e = 0; e < stage->entry_count; e++) {
        size_t at = stage->entries[e].coefficient - sys->F;
        const formula *entry = &stage->formulas[stage->entries[e].formula];
        if (at / sys->n >= sys->states || at / sys->n != at % sys->n)
            continue;
        for (size_t i = 0; i < model->info.adapted; i++)
            if (!diagonal[i] && model->adapted[i].logarithmic &&
                formula_reads(entry, SLOT_PATH + model->adapted[i].at, 1)) {
                diagonal[i] = entry;
                any = true;
            }
    }
    if (!any)
        return NULL;
    rates *self = arena_alloc(pool, 1, sizeof *self);
    *self =
        (rates){model, diagonal, arena_alloc(pool, model->mean_slot * FILTER_BLOCK, sizeof(double)),
                arena_alloc(pool, model->mean_slot, sizeof(double))};
    return self;
}

bool rates_has(const rates *self, size_t i)
{
    return self && self->diagonal[i];
}

/* Minus the logarithm of what the gap leaves of the state, with parameter i at `value`. */
static double decay(const rates *self, size_t i, double value, double dt)
{
    self->variables[SLOT_PATH + self->model->adapted[i].at] = value;
    double entry = formula_value(self->diagonal[i], self->variables);
    return self->model->system.steps ? -log(fabs(entry)) : -entry * dt;
}

static double slower_way(const rates *self, size_t i, double dt)
{
    const model_adapted *adapted = &self->model->adapted[i];
    double value = self->variables[SLOT_PATH + adapted->at];
    if (!(decay(self, i, value, dt) > MOST_DECAY))
        return 0;
    double above = decay(self, i, value * TRIAL, dt), below = decay(self, i, value / TRIAL, dt);
    if (above < below && !(adapted->param->min > 0))
        return 1;
    return below < above && isinf(adapted->param->max) ? -1 : 0;
}

void rates_check(rates *self, const filter_block *block, seat_set seats, double *slower)
{
    const filterd_model *model = self->model;
    memset(slower, 0, model->info.adapted * FILTER_BLOCK * sizeof *slower);
    for (size_t i = 0; seats && i < model->info.adapted; i++) {
        const formula *entry = self->diagonal[i];
        if (!entry)
            continue;
        const size_t *end = entry->slots + entry->slot_count;
        for (const size_t *slot = entry->slots; slot < end; slot++)
            block->load(block, *slot, model->system.steps, self->columns + *slot * FILTER_BLOCK);
        for (seat_set left = seats; left; left &= left - 1) {
            size_t k = (size_t)__builtin_ctz(left);
            for (const size_t *slot = entry->slots; slot < end; slot++)
                self->variables[*slot] = self->columns[*slot * FILTER_BLOCK + k];
            slower[i * FILTER_BLOCK + k] = slower_way(self, i, block->dt[k]);
        }
    }
}
