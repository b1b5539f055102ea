#include "core/nonlinear/equations.h"

#include <stdlib.h>

#include "core/base/memory.h"

/* Nodes that carry more of the variance teach more about it, but leave a lumpy law. That shows when
 * a reading resolves the states themselves, or the nodes are few. */
#define SHARE 0.9
#define RESOLVED_SHARE 0.7
#define FEW_NODES_SHARE 0.5

/* Adds the terms in e's rows of a block, and returns the states that they read. */
static uint64_t gather(const equations *eq, equation *e, size_t block, size_t columns,
                       formula *formulas)
{
    const model_terms *terms = &eq->model->terms;
    for (const model_term *term = terms->items; term < terms->items + terms->count; term++) {
        size_t at = term->coefficient - block;
        if (!columns || at - e->first_row * columns >= e->rows * columns)
            continue;
        formulas[e->count] = term->formula;
        e->terms[e->count++] = (equation_term){term->coefficient, at / columns, at % columns, NULL,
                                               term->formula.cause};
    }
    return terms_states_read(eq->model, block + e->first_row * columns, e->rows * columns);
}

static uint64_t states_in_slope(const reference_system *sys, const equation *e)
{
    uint64_t states = 0;
    for (size_t row = e->first_row; row < e->first_row + e->rows; row++)
        for (size_t i = 0, at = e->slope + row * sys->n; i < sys->n; i++, at++)
            states |= (uint64_t)(sys->varies[at] || sys->value[at] != 0) << i;
    return states;
}

static void set_up(equations *eq, equation *e, size_t noise, size_t columns, arena *pool)
{
    const filterd_model *model = eq->model;
    formula *formulas = memory_new(model->terms.count, sizeof *formulas);
    e->terms = arena_alloc(pool, model->terms.count, sizeof *e->terms);
    uint64_t curved = gather(eq, e, e->offset, 1, formulas);
    e->means = e->count;
    uint64_t noisy = gather(eq, e, noise, columns, formulas);
    e->linked = pointwise_new(pool, formulas, e->count, model->mean_slot, eq->sys->n, eq->points,
                              eq->capacity);
    free(formulas);
    for (size_t i = 0; i < e->count; i++)
        e->terms[i].values = pointwise_values(e->linked, i);

    e->points = rule_of_points(curved | noisy, curved != 0, pool);
    e->noise_split = noisy != 0;
    /* Splitting the nodes of a curved motion again would cost more than it gains. */
    bool reads = e != &eq->motion;
    if (noisy)
        e->split = rule_for_noise(noisy, pool);
    else if (!(reads && eq->motion.count))
        e->split = rule_for_curve(curved, pool);
    bool resolved = reads && (!noisy || noisy & (curved | states_in_slope(eq->sys, e)));
    e->share = !noisy && e->split.states.count > 1 ? FEW_NODES_SHARE
               : resolved                          ? RESOLVED_SHARE
                                                   : SHARE;
}

equations *equations_new(const filterd_model *model, size_t points, arena *pool)
{
    const reference_system *sys = &model->system;
    size_t n = sys->n, m = sys->channels, least = (n > 1 ? 2 * n + 1 : 5) * RULE_WIDTH;
    equations *eq = arena_alloc(pool, 1, sizeof *eq);
    *eq = (equations){.model = model,
                      .sys = sys,
                      .motion = {.rows = n, .offset = sys->c, .slope = sys->F},
                      .channels = arena_alloc(pool, m, sizeof(equation *)),
                      .constant_motion = !system_varies(sys, sys->c, sys->h0 - sys->c),
                      .correlated = !sys->diagonal_noise,
                      .capacity = memory_round_up(points > least ? points : least, RULE_WIDTH)};
    eq->points = arena_alloc(pool, n * eq->capacity, sizeof(double));
    for (size_t i = 0; i < model->terms.count; i++) {
        size_t at = model->terms.items[i].coefficient - sys->R;
        eq->correlated |= at < m * m && at / m != at % m;
    }
    set_up(eq, &eq->motion, sys->G, sys->steps ? n : sys->noises, pool);
    for (size_t j = 0; j < m; j++) {
        if (j && eq->correlated) {
            eq->channels[j] = eq->channels[0];
            continue;
        }
        eq->channels[j] = arena_alloc(pool, 1, sizeof(equation));
        *eq->channels[j] = (equation){
            .first_row = j, .rows = eq->correlated ? m : 1, .offset = sys->h0, .slope = sys->H};
        set_up(eq, eq->channels[j], sys->R, m, pool);
    }
    return eq;
}

void equations_bind(equations *eq, const double *coefficients, const double *moving,
                    const double *reading)
{
    eq->coefficients = coefficients;
    eq->motion.bad_variables = eq->motion.count && !pointwise_bind(eq->motion.linked, moving);
    for (size_t j = 0; j < eq->sys->channels; j += eq->channels[j]->rows) {
        equation *e = eq->channels[j];
        e->bad_variables = e->count && !pointwise_bind(e->linked, reading);
    }
    tails_set(&eq->move_tails, formula_value(&eq->model->terms.move_tails, reading));
    tails_set(&eq->read_tails, formula_value(&eq->model->terms.read_tails, reading));
    for (size_t j = 0; eq->read_tails.count > 1 && !eq->correlated && j < eq->sys->channels; j++)
        eq->rounding[j] = formula_value(&eq->model->rounding[j], reading);
}
