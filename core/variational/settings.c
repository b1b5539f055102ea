#include "core/variational/settings.h"

#include "core/base/memory.h"
#include "core/learn/settings.h"

bool variational_settings_read(const filterd_spec *spec, variational_settings *out,
                               filterd_error *error)
{
    *out = (variational_settings){.states = VARIATIONAL_AUTOMATIC,
                                  .hidden = VARIATIONAL_AUTOMATIC,
                                  .steps = VARIATIONAL_AUTOMATIC,
                                  .window = 32,
                                  .holdout = 0.15};
    const setting table[] = {
        {"states", SETTING_COUNT, &out->states, 1, VARIATIONAL_MAX_STATES, NULL},
        {"hidden", SETTING_COUNT, &out->hidden, 0, VARIATIONAL_MAX_HIDDEN, NULL},
        {"posterior", SETTING_CHOICE, &out->posterior, 0, 0, variational_posterior_names},
        {"steps", SETTING_COUNT, &out->steps, 1, 1e8, NULL},
        {"window", SETTING_COUNT, &out->window, 2, 512, NULL},
        {"rate", SETTING_NUMBER, &out->rate, 1e-6, 1, NULL},
        {"holdout", SETTING_NUMBER, &out->holdout, 0, 0.9, NULL},
    };
    if (!settings_read(&spec->variational, "variational", spec->time_unit, table, COUNT_OF(table),
                       error))
        return false;
    if (out->hidden != VARIATIONAL_AUTOMATIC)
        out->hidden = memory_round_up(out->hidden, VARIATIONAL_HIDDEN_UNIT);
    if (out->holdout == 0 && out->states == VARIATIONAL_AUTOMATIC)
        return filterd_fail(error, spec->variational.line,
                            "variational: with holdout 0 nothing can pick the number of states; "
                            "name it, as in `states: 3`");
    return true;
}
