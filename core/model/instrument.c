/* Compiles what a model says of the instruments behind its fields: `range` and `resolution`. */

#include <math.h>

#include "core/linalg/packed.h"
#include "core/model/build.h"

static bool compile_ranges(const model_build *build)
{
    filterd_model *model = build->model;
    const filterd_spec *spec = build->spec;
    if (!spec->range_count)
        return true;
    model->ranges = arena_alloc(model->pool, model->info.fields, sizeof *model->ranges);
    for (size_t i = 0; i < model->info.fields; i++)
        model->ranges[i] = (filterd_range){.low = -INFINITY, .high = INFINITY};
    for (size_t i = 0, field; i < spec->range_count; i++) {
        if (!observed_find_field(build, "range", spec->ranges[i].field, &field))
            return false;
        model->ranges[field] = spec->ranges[i];
    }
    return true;
}

static bool compile_step(const model_build *build, const filterd_pair *pair, size_t *field)
{
    filterd_model *model = build->model;
    const char *what = arena_printf(model->pool, "resolution.%s", pair->name.text);
    if (!observed_find_field(build, "resolution", pair->name, field) ||
        !names_compile(build, SCOPE_SCALE, pair->value, what, &model->field_steps[*field]))
        return false;
    if (!model->info.observes_field[*field])
        return filterd_fail(build->error, pair->name.line,
                            "%s: no channel reads this field, so its rounding adds no noise", what);
    return observed_least(build, &model->field_steps[*field]) >= 0 ||
           filterd_fail(build->error, pair->value.line,
                        "%s: `%s` must be a finite step, and not negative", what, pair->value.text);
}

bool instrument_compile(const model_build *build)
{
    filterd_model *model = build->model;
    const filterd_pairs *steps = &build->spec->resolution;
    if (steps->count && !build->spec->samples.line)
        return filterd_fail(build->error, steps->line,
                            "`resolution` adds to the noise of `samples`, which the model lacks");
    model->field_steps = arena_alloc(model->pool, model->info.fields, sizeof(formula));
    for (size_t i = 0, field; i < steps->count; i++)
        if (!compile_step(build, &steps->items[i], &field))
            return false;
    model->rounding = arena_alloc(model->pool, model->info.channels, sizeof(formula));
    for (size_t j = 0; j < model->info.channels; j++)
        model->rounding[j] = instrument_rounding(build, j, j);
    return compile_ranges(build);
}

formula instrument_rounding(const model_build *build, size_t a, size_t b)
{
    filterd_model *model = build->model;
    const formula *first = &model->channels[a], *second = &model->channels[b];
    const formula *step = NULL; /* of a rounded field that both channels read */
    for (size_t k = 0; k < first->slot_count; k++) {
        size_t slot = first->slots[k];
        const formula *own =
            slot >= model->field_slot ? &model->field_steps[slot - model->field_slot] : NULL;
        if (own && (own->code || own->value > 0) && formula_reads(second, slot, 1))
            step = own;
    }
    if (!step)
        return (formula){0};
    if (first->plain && second->plain && !step->code)
        return (formula){.value = step->value * step->value / 12};
    formula noise = formula_of_slot(model->pool, model->rounding_slot + packed_either(a, b));
    noise.cause = "`resolution` gives a noise that is not finite";
    return noise;
}
