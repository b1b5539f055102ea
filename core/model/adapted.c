/* Lists a stream's own parameters, and checks those among them that it learns. */

#include <math.h>
#include <string.h>

#include "core/model/build.h"

/* Where a parameter has no bound, these keep its powers within the range of doubles. */
#define LEAST 1e-60
#define MOST 1e60

static bool is_a_step(const filterd_spec *spec, const filterd_param *param)
{
    for (size_t i = 0; i < spec->resolution.count; i++)
        if (strcmp(spec->resolution.items[i].value.text, param->name.text) == 0)
            return true;
    return false;
}

/* The parameter's place among the own ones, where it is added if it is new. */
static size_t make_own(filterd_model_info *info, size_t *own, size_t param)
{
    size_t i = 0;
    while (i < info->own_count && own[i] != param)
        i++;
    info->own_count += i == info->own_count;
    own[i] = param;
    return i;
}

/* Parameters that adapt, or that name a `resolution`, come first whether params.csv has them or
 * not. So giving them values there moves no variable, and leaves trained weights fresh. */
void adapted_list(filterd_model *model)
{
    filterd_model_info *info = &model->info;
    const filterd_spec *spec = info->spec;
    size_t *own = arena_alloc(model->pool, spec->param_count, sizeof *own);
    info->own_param = own;
    model->adapted = arena_alloc(model->pool, spec->param_count, sizeof *model->adapted);
    model->column_at = arena_alloc(model->pool, spec->own_params.columns, sizeof(size_t));
    for (size_t i = 0; i < spec->param_count; i++) {
        const filterd_param *param = &spec->params[i];
        if (is_a_step(spec, param))
            make_own(info, own, i);
        if (!param->adapt)
            continue;
        bool logarithmic = param->min >= 0;
        model->adapted[info->adapted++] =
            (model_adapted){.param = param,
                            .at = model->path.own + make_own(info, own, i),
                            .logarithmic = logarithmic,
                            .min = fmax(param->min, logarithmic ? LEAST : -MOST),
                            .max = fmin(param->max, MOST)};
        model->reads_innovations |= spec->gate.line != 0;
    }
    for (size_t i = 0; i < spec->own_params.columns; i++)
        model->column_at[i] = model->path.own + make_own(info, own, spec->own_params.param[i]);
}

bool equations_read(const filterd_model *model, size_t slot)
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
