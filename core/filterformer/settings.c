#include "core/filterformer/settings.h"

#include <string.h>

#include "core/base/memory.h"
#include "core/filterformer/filterformer.h"
#include "core/nn/kernels.h"

bool ff_settings_read(const filterd_spec *spec, ff_settings *out, filterd_error *error)
{
    const char *activations[NN_ACTIVATIONS + 2] = {"auto"};
    memcpy(activations + 1, nn_activation_names, sizeof nn_activation_names);
    static const char *const answers[] = {"auto", "yes", "no", NULL};
    static const char *const precisions[] = {"auto", "float32", NULL};
    const setting table[] = {
        {"window", SETTING_DURATION, &out->window, 0, 0, NULL},
        {"horizon", SETTING_DURATION, &out->horizon, 0, 0, NULL},
        {"dt", SETTING_DURATION, &out->dt, 0, 0, NULL},
        {"snapshots", SETTING_COUNT, &out->snapshots, 1, FF_MAX_TIMES, NULL},
        {"references", SETTING_COUNT, &out->references, 1, FF_MAX_REFERENCES, NULL},
        {"scores", SETTING_COUNT, &out->scores, 1, NN_MAX_SCORES, NULL},
        {"encoding", SETTING_COUNT, &out->encoding, 1, FF_MAX_WIDTH, NULL},
        {"hidden", SETTING_COUNTS, &out->hidden, 1, FF_MAX_WIDTH, NULL},
        {"atoms", SETTING_COUNT, &out->atoms, 2, NN_MAX_SCORES, NULL},
        {"activation", SETTING_CHOICE, &out->activation, 0, 0, activations},
        {"level", SETTING_CHOICE, &out->level, 0, 0, answers},
        {"guide", SETTING_CHOICE, &out->guide, 0, 0, answers},
        {"precision", SETTING_CHOICE, &out->precision, 0, 0, precisions},
        {"steps", SETTING_COUNT, &out->steps, 1, 1e8, NULL},
        {"batch", SETTING_COUNT, &out->batch, 8, 8192, NULL},
        {"examples", SETTING_COUNT, &out->examples, 1000, 2e7, NULL},
        {"rate", SETTING_NUMBER, &out->rate, 1e-6, 1, NULL},
    };
    const filterd_pairs *given = &spec->filterformer;
    *out = (ff_settings){0};
    if (!settings_read(given, "filterformer", spec->time_unit, table, COUNT_OF(table), error))
        return false;
    if (out->window > 0 && out->horizon > 0)
        return filterd_fail(error, given->line,
                            "filterformer: give `window` or `horizon`, not both");
    if (out->horizon > 0 && out->guide == FF_YES)
        return filterd_fail(error, given->line, "filterformer: horizon mode has no `guide`");
    if (out->horizon == 0 && out->snapshots % NN_PANEL)
        return filterd_fail(error, given->line,
                            "filterformer: `snapshots` is %zu; a window needs a multiple of %d",
                            out->snapshots, NN_PANEL);
    return true;
}

bool filterformer_check_settings(const filterd_spec *spec, filterd_error *error)
{
    ff_settings settings;
    return ff_settings_read(spec, &settings, error);
}
