/* Lists a stream's own parameters, and checks those among them that it learns. */

#include <math.h>

#include "core/model/build.h"

/* Where a parameter has no bound, these keep its powers within the range of doubles. */
#define LEAST 1e-60
#define MOST 1e60

void adapted_list(filterd_model *model)
{
    filterd_model_info *info = &model->info;
    const filterd_spec *spec = info->spec;
    size_t *own = arena_alloc(model->pool, spec->param_count, sizeof *own);
    model->adapted = arena_alloc(model->pool, spec->param_count, sizeof *model->adapted);
    for (; info->own_count < spec->own_params.columns; info->own_count++)
        own[info->own_count] = spec->own_params.param[info->own_count];
    info->own_param = own;
    for (size_t i = 0; i < spec->param_count; i++) {
        const filterd_param *param = &spec->params[i];
        if (!param->adapt)
            continue;
        size_t column = 0;
        while (column < info->own_count && own[column] != i)
            column++;
        if (column == info->own_count)
            own[info->own_count++] = i;
        model->reads_innovations |= spec->gate.line != 0;
        bool logarithmic = param->min >= 0;
        model->adapted[info->adapted++] =
            (model_adapted){.param = param,
                            .at = model->path.own + column,
                            .logarithmic = logarithmic,
                            .min = fmax(param->min, logarithmic ? LEAST : -MOST),
                            .max = fmin(param->max, MOST)};
    }
}

static bool equations_read(const filterd_model *model, size_t slot)
{
    for (const model_stage *stage = model->stages; stage < model->stages + STAGES; stage++)
        for (size_t i = 0; i < stage->slot_count; i++)
            if (stage->slots[i] == slot)
                return true;
    return false;
}

/* The section that reads the slot to make readings or features of a tick, or NULL. */
static const char *read_outside_equations(const filterd_model *model, size_t slot)
{
    for (size_t j = 0; j < model->info.channels; j++)
        if (formula_reads(&model->channels[j], slot, 1))
            return "observe";
    for (size_t i = 0; i < model->info.features; i++)
        if (formula_reads(&model->features[i].scale, slot, 1))
            return "features";
    for (size_t i = 0; i < model->info.fields; i++)
        if (formula_reads(&model->field_steps[i], slot, 1))
            return "resolution";
    return NULL;
}

static bool check_one(const model_build *build, const model_adapted *adapted)
{
    const filterd_model *model = build->model;
    const filterd_text name = adapted->param->name;
    const char *section = read_outside_equations(model, SLOT_PATH + adapted->at);
    if (section)
        return filterd_fail(build->error, name.line,
                            "params.%s cannot adapt, since `%s` reads it; only the equations' "
                            "parameters can",
                            name.text, section);
    if (!equations_read(model, SLOT_PATH + adapted->at))
        return filterd_fail(build->error, name.line,
                            "params.%s cannot adapt, since no equation reads it", name.text);
    return !adapted->logarithmic || model->first_path[adapted->at] > 0 ||
           filterd_fail(build->error, name.line,
                        "params.%s adapts by factors, so its value must be above 0", name.text);
}

bool adapted_check(const model_build *build)
{
    const filterd_model *model = build->model;
    if (model->info.adapted > FILTERD_MAX_ADAPTED)
        return filterd_fail(build->error, model->adapted[FILTERD_MAX_ADAPTED].param->name.line,
                            "%zu parameters adapt; a model may have %d that do",
                            model->info.adapted, FILTERD_MAX_ADAPTED);
    for (size_t i = 0; i < model->info.adapted; i++)
        if (!check_one(build, &model->adapted[i]))
            return false;
    return true;
}
