/* The noise that `resolution` adds to a tick's readings. A field's rounding is uniform over its
 * step, so two channels that move by a and b across that step share a covariance of a b / 12. */

#include <math.h>

#include "core/engine/work.h"
#include "core/linalg/packed.h"

/* How far the channel moves across one step of a field: around the value, or on one side of it at
 * the edge of the formula's domain. */
static double move_across(const formula *channel, double *variables, size_t slot, double step)
{
    double value = variables[slot], move = NAN;
    static const double starts[] = {-0.5, 0, -1};
    for (size_t i = 0; i < COUNT_OF(starts) && !isfinite(move); i++) {
        variables[slot] = value + (starts[i] + 1) * step;
        move = formula_value(channel, variables);
        variables[slot] = value + starts[i] * step;
        move -= formula_value(channel, variables);
    }
    variables[slot] = value;
    return isfinite(move) ? move : 0;
}

double rounding_covariance(const filterd_engine *engine, size_t k, size_t entry)
{
    const filterd_model *model = engine->model;
    const double *data = engine->block.data[k], *values = engine->ticks[k].values;
    double *variables = engine->variables, sum = 0;
    size_t b = 0;
    while (packed_size(b + 1) <= entry)
        b++;
    const formula *first = &model->channels[entry - packed_size(b)], *second = &model->channels[b];
    /* A forecast has no values, and goes by the last ones. */
    for (size_t i = 0; i < model->info.fields; i++)
        variables[model->field_slot + i] = isnan(values[i]) ? data[i] : values[i];
    for (size_t i = model->path.own; i < model->path.size; i++)
        variables[SLOT_PATH + i] = data[i];
    for (const size_t *slot = first->slots; slot < first->slots + first->slot_count; slot++) {
        if (*slot < model->field_slot)
            continue;
        double step = formula_value(&model->field_steps[*slot - model->field_slot], variables);
        double move = step > 0 ? move_across(first, variables, *slot, step) : 0;
        sum += move * (first == second ? move : move_across(second, variables, *slot, step));
    }
    return sum / 12;
}
