/* What each name in a model means, and where a formula may read it. */

#include <math.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/model/build.h"

#define LEARNED "filterformer." /* before a state's name: that engine's mean */

typedef enum {
    NAME_BUILTIN,
    NAME_CHANNEL, /* before fields: outside `observe`, a channel hides the field of its name */
    NAME_FIELD,
    NAME_FEATURE,
    NAME_PARAM,
    NAME_STATE,
    NAME_KINDS
} name_kind;

static const char *const kind_words[NAME_KINDS] = {"built-in name", "channel",   "field",
                                                   "feature",       "parameter", "state"};

/* The first four in the order of their slots. */
static const char *const builtins[] = {"t", "clock", "dt", "nis", "pi", "inf"};
enum {
    BUILTIN_PI = SLOT_PATH,
    BUILTIN_INF
};

typedef struct {
    const model_build *build;
    model_scope scope;
} name_context;

static size_t count_of(const filterd_spec *spec, name_kind kind)
{
    const size_t counts[NAME_KINDS] = {
        COUNT_OF(builtins), spec->observe.count ? spec->observe.count : spec->fields.count,
        spec->fields.count, spec->feature_count,
        spec->param_count,  spec->state.count};
    return counts[kind];
}

static filterd_text name_at(const filterd_spec *spec, name_kind kind, size_t i)
{
    switch (kind) {
    case NAME_CHANNEL:
        return spec->observe.count ? spec->observe.items[i].name : spec->fields.items[i];
    case NAME_FIELD:
        return spec->fields.items[i];
    case NAME_FEATURE:
        return spec->features[i].name;
    case NAME_PARAM:
        return spec->params[i].name;
    case NAME_STATE:
        return spec->state.items[i];
    default:
        return (filterd_text){builtins[i], 0};
    }
}

static size_t find(const filterd_spec *spec, name_kind kind, const char *name)
{
    for (size_t i = 0, count = count_of(spec, kind); i < count; i++)
        if (strcmp(name_at(spec, kind, i).text, name) == 0)
            return i;
    return NAMES_NONE;
}

size_t names_find_field(const filterd_spec *spec, const char *name)
{
    return find(spec, NAME_FIELD, name);
}

size_t names_find_channel(const filterd_model_info *info, const char *name)
{
    return find(info->spec, NAME_CHANNEL, name);
}

size_t names_find_state(const filterd_spec *spec, const char *name)
{
    return find(spec, NAME_STATE, name);
}

static bool is_readable(const name_context *context, name_kind kind, size_t i)
{
    const model_scope scope = context->scope;
    if (kind == NAME_FEATURE && scope > SCOPE_SCALE && context->build->model->features[i].of_state)
        return scope >= SCOPE_OUTPUT;
    if (kind == NAME_PARAM || (kind == NAME_BUILTIN && i == BUILTIN_PI))
        return true;
    if (scope == SCOPE_OBSERVE || scope == SCOPE_SCALE)
        return scope == SCOPE_OBSERVE && kind == NAME_FIELD;
    if (kind != NAME_BUILTIN)
        return kind != NAME_STATE || scope != SCOPE_PRIOR;
    return i == SLOT_DT       ? scope == SCOPE_STEP
           : i == SLOT_NIS    ? scope == SCOPE_ALARM
           : i == BUILTIN_INF ? scope == SCOPE_PRIOR
                              : true;
}

/* Appends a name to a list for a message; a long list ends in dots. */
static const char *append(arena *pool, const char *list, const char *name)
{
    enum {
        ENOUGH = 240
    };
    size_t length = strlen(list);
    if (length > ENOUGH)
        return list;
    const char *longer = arena_printf(pool, "%s%s%s", list, length ? ", " : "", name);
    return strlen(longer) > ENOUGH ? arena_printf(pool, "%s, ...", longer) : longer;
}

static const char *list_kind(const model_build *build, name_kind kind)
{
    const char *list = "";
    for (size_t i = 0; i < count_of(build->spec, kind); i++)
        list = append(build->model->pool, list, name_at(build->spec, kind, i).text);
    return list;
}

const char *names_of_fields(const model_build *build)
{
    return list_kind(build, NAME_FIELD);
}

const char *names_of_channels(const model_build *build)
{
    return list_kind(build, NAME_CHANNEL);
}

static const char *list_readable(const name_context *context)
{
    const filterd_spec *spec = context->build->spec;
    const char *list = "";
    for (name_kind kind = NAME_KINDS; kind-- > 0;)
        for (size_t i = 0; i < count_of(spec, kind); i++) {
            const char *name = name_at(spec, kind, i).text;
            bool hidden = kind == NAME_FIELD && context->scope != SCOPE_OBSERVE &&
                          find(spec, NAME_CHANNEL, name) != NAMES_NONE;
            if (!hidden && is_readable(context, kind, i))
                list = append(context->build->model->pool, list, name);
        }
    return list;
}

static formula_term term_of(const name_context *context, name_kind kind, size_t i)
{
    const filterd_model *model = context->build->model;
    switch (kind) {
    case NAME_CHANNEL:
        return (formula_term){SLOT_PATH + model->path.last + i, 0};
    case NAME_FIELD:
        return (formula_term){(context->scope == SCOPE_OBSERVE ? model->field_slot : SLOT_PATH) + i,
                              0};
    case NAME_FEATURE:
        return (formula_term){SLOT_PATH + model->path.features + i, 0};
    case NAME_STATE:
        return (formula_term){model->mean_slot + i, 0};
    case NAME_PARAM:
        for (size_t column = 0; column < model->info.own_count; column++)
            if (model->info.own_param[column] == i)
                return (formula_term){SLOT_PATH + model->path.own + column, 0};
        return (formula_term){FORMULA_NO_SLOT, model->info.params[i]};
    default:
        if (i < SLOT_PATH)
            return (formula_term){i, 0};
        return (formula_term){FORMULA_NO_SLOT, i == BUILTIN_PI ? M_PI : INFINITY};
    }
}

static bool look_up_learned(const name_context *context, const char *state, bool readable,
                            formula_term *out, filterd_error *error)
{
    filterd_model *model = context->build->model;
    size_t i = find(context->build->spec, NAME_STATE, state);
    if (!readable)
        return filterd_fail(error, 0, "only `outputs` and `alarms` may read `" LEARNED "%s`",
                            state);
    if (i == NAMES_NONE)
        return filterd_fail(error, 0, "`" LEARNED "` must be followed by a state: %s",
                            list_kind(context->build, NAME_STATE));
    model->reads_learned = true;
    *out = (formula_term){model->learned_slot + i, 0};
    return true;
}

static bool look_up(const void *opaque, const char *name, formula_term *out, filterd_error *error)
{
    /* After a tick, a state hides the channel or field of its name. In the equations they hide it.
     */
    const name_context *context = opaque;
    bool after = context->scope == SCOPE_OUTPUT || context->scope == SCOPE_ALARM;
    const name_kind order[] = {after ? NAME_STATE : NAME_PARAM,
                               NAME_PARAM,
                               NAME_CHANNEL,
                               NAME_FIELD,
                               NAME_FEATURE,
                               NAME_BUILTIN,
                               NAME_STATE};
    if (strncmp(name, LEARNED, strlen(LEARNED)) == 0)
        return look_up_learned(context, name + strlen(LEARNED), after, out, error);
    name_kind known = NAME_KINDS;
    for (size_t k = 0; k < COUNT_OF(order); k++) {
        size_t i = find(context->build->spec, order[k], name);
        if (i != NAMES_NONE && is_readable(context, order[k], i)) {
            *out = term_of(context, order[k], i);
            return true;
        }
        known = i != NAMES_NONE ? order[k] : known;
    }
    if (known == NAME_KINDS)
        return filterd_fail(error, 0, "`%s` is not defined; this formula may read %s", name,
                            list_readable(context));
    return filterd_fail(error, 0, "the %s `%s` cannot be read here; this formula may read %s",
                        kind_words[known], name, list_readable(context));
}

bool names_compile(const model_build *build, model_scope scope, filterd_text text, const char *what,
                   formula *out)
{
    name_context context = {build, scope};
    return formula_compile(build->model->pool, text, what, look_up, &context, out, build->error);
}

/* A channel, its field and the state behind it may share a name. */
static bool may_share(name_kind a, name_kind b)
{
    return a != b && a != NAME_BUILTIN && a != NAME_FEATURE && a != NAME_PARAM &&
           b != NAME_FEATURE && b != NAME_PARAM;
}

static bool check_name(const model_build *build, name_kind kind, size_t i)
{
    filterd_text name = name_at(build->spec, kind, i);
    if ((kind == NAME_FEATURE || kind == NAME_PARAM) && !formula_is_name(name.text))
        return filterd_fail(build->error, name.line,
                            "the %s `%s` needs a name that formulas can use: letters, digits and _",
                            kind_words[kind], name.text);
    for (name_kind other = 0; other <= kind; other++) {
        size_t first = find(build->spec, other, name.text);
        if (first == NAMES_NONE || (other == kind && first == i) || may_share(other, kind))
            continue;
        return filterd_fail(build->error, name.line,
                            "`%s` is already a %s; give the %s another name", name.text,
                            kind_words[other], kind_words[kind]);
    }
    return true;
}

bool names_check(const model_build *build)
{
    static const size_t limits[NAME_KINDS] = {0,
                                              FILTERD_MAX_CHANNELS,
                                              FILTERD_MAX_FIELDS,
                                              FILTERD_MAX_FEATURES,
                                              FILTERD_MAX_PARAMS,
                                              FILTERD_MAX_STATES};
    const filterd_spec *spec = build->spec;
    if (!spec->fields.count)
        return filterd_fail(build->error, spec->fields.line,
                            "`fields` must list what a tick carries, as in `fields: [price]`");
    for (name_kind kind = NAME_CHANNEL; kind < NAME_KINDS; kind++) {
        size_t count = count_of(spec, kind);
        if (count > limits[kind])
            return filterd_fail(build->error, name_at(spec, kind, limits[kind]).line,
                                "there are %zu %ss; a model may have %zu", count, kind_words[kind],
                                limits[kind]);
        for (size_t i = 0; i < count; i++)
            if (!check_name(build, kind, i))
                return false;
    }
    return true;
}
