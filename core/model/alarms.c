/* Compiles `alarms`. */

#include "core/model/build.h"

bool alarms_compile(const model_build *build)
{
    filterd_model *model = build->model;
    const filterd_pairs *given = &build->spec->alarms;
    if (given->count > FILTERD_MAX_ALARMS)
        return filterd_fail(build->error, given->line, "`alarms` has %zu entries; it may have %d",
                            given->count, FILTERD_MAX_ALARMS);
    model->alarms = arena_alloc(model->pool, given->count, sizeof *model->alarms);
    for (size_t i = 0; i < given->count; i++) {
        const filterd_alarm_rule rule =
            build->spec->alarm_rules ? build->spec->alarm_rules[i] : (filterd_alarm_rule){0};
        const char *what = arena_printf(model->pool, "alarms.%s", given->items[i].name.text);
        model_alarm *alarm = &model->alarms[i];
        alarm->has_until = rule.until.text != NULL;
        alarm->delay = rule.delay;
        model->timed_alarms |= rule.delay > 0;
        if (!names_compile(build, SCOPE_ALARM, given->items[i].value, what, &alarm->when) ||
            (alarm->has_until &&
             !names_compile(build, SCOPE_ALARM, rule.until,
                            arena_printf(model->pool, "%s.until", what), &alarm->until)))
            return false;
    }
    return true;
}
