/* Compiles what a model makes of its ticks: channels, inputs, features and outputs. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/model/build.h"
#include "core/path/feature.h"

static bool compile_pairs(const model_build *build, const filterd_pairs *pairs, const char *section,
                          size_t limit, model_scope scope, formula **out)
{
    if (pairs->count > limit)
        return filterd_fail(build->error, pairs->line, "`%s` has %zu entries; it may have %zu",
                            section, pairs->count, limit);
    *out = arena_alloc(build->model->pool, pairs->count, sizeof **out);
    for (size_t i = 0; i < pairs->count; i++) {
        const filterd_pair *pair = &pairs->items[i];
        const char *what = arena_printf(build->model->pool, "%s.%s", section, pair->name.text);
        if (!names_compile(build, scope, pair->value, what, *out + i))
            return false;
    }
    return true;
}

static bool compile_channels(const model_build *build)
{
    filterd_model *model = build->model;
    const filterd_pairs *observe = &build->spec->observe;
    if (!compile_pairs(build, observe, "observe", FILTERD_MAX_CHANNELS, SCOPE_OBSERVE,
                       &model->channels))
        return false;
    if (!observe->count) {
        model->channels = arena_alloc(model->pool, model->info.channels, sizeof(formula));
        for (size_t j = 0; j < model->info.channels; j++)
            model->channels[j] = formula_of_slot(model->pool, model->field_slot + j);
    }
    model->plain_channels = !observe->count && !build->spec->hold.count;

    bool *observed = arena_alloc(model->pool, model->info.fields, sizeof *observed);
    model->info.observes_field = observed;
    for (size_t j = 0; j < model->info.channels; j++) {
        bool reads_a_field = false;
        for (size_t k = 0; k < model->channels[j].slot_count; k++)
            if (model->channels[j].slots[k] >= model->field_slot)
                reads_a_field = observed[model->channels[j].slots[k] - model->field_slot] = true;
        if (!reads_a_field)
            return filterd_fail(build->error, observe->items[j].value.line,
                                "observe.%s reads no field; the fields are %s",
                                model->info.channel_names[j], names_of_fields(build));
    }
    return true;
}

bool observed_find_field(const model_build *build, const char *section, filterd_text name,
                         size_t *out)
{
    *out = names_find_field(build->spec, name.text);
    return *out != NAMES_NONE ||
           filterd_fail(build->error, name.line, "%s: `%s` is not a field; the fields are %s",
                        section, name.text, names_of_fields(build));
}

static bool compile_inputs(const model_build *build)
{
    filterd_model *model = build->model;
    const filterd_spec *spec = build->spec;
    model->held = arena_alloc(model->pool, model->info.fields, sizeof *model->held);
    model->first_path = arena_alloc(model->pool, model->path.size, sizeof(double));
    for (size_t i = 0; i < model->path.own; i++)
        model->first_path[i] = NAN;
    for (size_t i = 0; i < model->info.own_count; i++)
        model->first_path[model->path.own + i] = model->info.params[model->info.own_param[i]];

    size_t field;
    for (size_t i = 0; i < spec->hold.count; i++) {
        if (!observed_find_field(build, "hold", spec->hold.items[i], &field))
            return false;
        model->held[field] = true;
    }
    for (size_t i = 0; i < spec->defaults.count; i++) {
        const filterd_pair *pair = &spec->defaults.items[i];
        formula value;
        if (!observed_find_field(build, "defaults", pair->name, &field) ||
            !names_compile(build, SCOPE_SCALE, pair->value, "defaults", &value))
            return false;
        if (value.code || !isfinite(value.value))
            return filterd_fail(build->error, pair->value.line,
                                "defaults.%s is `%s`; it must be one finite number for all streams",
                                pair->name.text, pair->value.text);
        model->first_path[field] = value.value;
    }
    return true;
}

static double lesser(double least, double value)
{
    return isfinite(value) && !isnan(least) ? fmin(least, value) : NAN;
}

/* With each adapted parameter at either of its bounds, too. */
static double least_of_stream(const filterd_model *model, const formula *f, double *variables)
{
    double least = lesser(INFINITY, formula_value(f, variables));
    for (const model_adapted *each = model->adapted; each < model->adapted + model->info.adapted;
         each++) {
        double *variable = variables + SLOT_PATH + each->at, value = *variable;
        *variable = each->min;
        least = lesser(least, formula_value(f, variables));
        *variable = each->max;
        least = lesser(least, formula_value(f, variables));
        *variable = value;
    }
    return least;
}

double observed_least(const model_build *build, const formula *f)
{
    const filterd_model *model = build->model;
    const filterd_param_table *own = &build->spec->own_params;
    double *variables = memory_new(model->slots, sizeof *variables), least = INFINITY;
    for (size_t row = 0; !isnan(least) && row <= (f->code ? own->rows : 0); row++) {
        memcpy(variables + SLOT_PATH, model->first_path, model->path.size * sizeof *variables);
        for (size_t i = 0; row && i < own->columns; i++)
            if (!isnan(own->values[(row - 1) * own->columns + i]))
                variables[SLOT_PATH + model->column_at[i]] =
                    own->values[(row - 1) * own->columns + i];
        least = lesser(least, least_of_stream(model, f, variables));
    }
    free(variables);
    return least;
}

static bool compile_ticks(const model_build *build, const filterd_feature *feature, formula *out)
{
    const char *what = arena_printf(build->model->pool, "features.%s", feature->name.text);
    build->model->reads_innovations = true;
    *out = (formula){.value = 1};
    if (!build->spec->samples.line && !build->spec->path.line)
        return filterd_fail(build->error, feature->name.line,
                            "%s: innovations are the reference filter's, which needs `samples` or "
                            "`path`",
                            what);
    if (feature->scale.text && !names_compile(build, SCOPE_SCALE, feature->scale, what, out))
        return filterd_fail(build->error, feature->scale.line,
                            "%s. `ticks` is a number of readings", build->error->message);
    return observed_least(build, out) >= 1 ||
           filterd_fail(build->error, feature->scale.line, "%s: `ticks: %s` must be at least 1",
                        what, feature->scale.text);
}

static bool compile_scale(const model_build *build, const filterd_feature *feature, formula *out)
{
    const char *what = arena_printf(build->model->pool, "features.%s", feature->name.text);
    const char *key = feature->kind == FILTERD_FEATURE_LAG ? "by" : "tau";
    const char *text = feature->scale.text;
    if (!text)
        return filterd_fail(build->error, feature->name.line, "%s needs `%s`, such as `%s: 10s`",
                            what, key, key);
    /* A name is a parameter even if it spells a unit, and a bare number keeps all its digits. */
    int64_t length;
    if (!formula_is_name(text) && duration_parse(text, 0, &length))
        *out = (formula){.value = (double)length / (double)build->spec->time_unit};
    else if (!names_compile(build, SCOPE_SCALE, feature->scale, what, out))
        return filterd_fail(build->error, feature->scale.line, "%s. A duration is " DURATION_HELP,
                            build->error->message);
    return observed_least(build, out) > 0 ||
           filterd_fail(build->error, feature->scale.line, "%s: `%s: %s` must be above zero%s",
                        what, key, text, out->code ? " for every stream" : "");
}

/* A channel hides the state of its name. */
static bool find_source(const model_build *build, const filterd_feature *given, model_feature *out)
{
    bool may_be_state = (build->spec->samples.line || build->spec->path.line) &&
                        given->kind != FILTERD_FEATURE_LAG && !feature_of_innovations(given->kind);
    out->source = names_find_channel(&build->model->info, given->channel.text);
    out->of_state = out->source == NAMES_NONE && may_be_state;
    if (out->of_state)
        out->source = names_find_state(build->spec, given->channel.text);
    return out->source != NAMES_NONE ||
           filterd_fail(build->error, given->channel.line,
                        "features.%s: `%s` is not a channel%s; the channels are %s",
                        given->name.text, given->channel.text, may_be_state ? " or state" : "",
                        names_of_channels(build));
}

static bool compile_feature(const model_build *build, const filterd_feature *given,
                            model_feature *feature)
{
    filterd_model *model = build->model;
    feature->kind = given->kind;
    if (!find_source(build, given, feature))
        return false;
    if (feature_of_innovations(given->kind))
        return compile_ticks(build, given, &feature->scale);
    if (feature->of_state)
        model->follows_states = true;
    else
        model->needed[model->path.last + feature->source] = true;
    if (given->kind == FILTERD_FEATURE_LAG)
        feature->line = model->lags++;
    return given->kind > FILTERD_FEATURE_LAG || compile_scale(build, given, &feature->scale);
}

static bool compile_features(const model_build *build)
{
    filterd_model *model = build->model;
    model->features = arena_alloc(model->pool, model->info.features, sizeof *model->features);
    for (size_t i = 0; i < model->info.features; i++)
        if (!compile_feature(build, &build->spec->features[i], &model->features[i]))
            return false;
    return true;
}

bool observed_compile(const model_build *build)
{
    filterd_model *model = build->model;
    return compile_channels(build) && compile_inputs(build) && compile_features(build) &&
           compile_pairs(build, &build->spec->outputs, "outputs", FILTERD_MAX_OUTPUTS, SCOPE_OUTPUT,
                         &model->outputs);
}
