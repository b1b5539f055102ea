#include "core/variational/series.h"

#include "core/variational/gaps.h"

variational_recording variational_series(const variational_recording *recording,
                                         const variational_units *units, size_t longest)
{
    size_t m = recording->channels;
    variational_recording series = {.channels = m};
    double nothing[FILTERD_MAX_CHANNELS], values[FILTERD_MAX_CHANNELS];
    for (size_t k = 0; k < m; k++)
        nothing[k] = NAN;
    for (size_t t = 0; t < recording->count; t++) {
        variational_steps steps = variational_split(recording->gaps[t] / units->gap);
        if (t == 0 || steps.count == 0 || steps.count > longest)
            steps = (variational_steps){1, INFINITY};
        for (size_t i = 1; i < steps.count; i++)
            variational_recording_add(&series, steps.gap, nothing);
        for (size_t k = 0; k < m; k++)
            values[k] = (recording->values[t * m + k] - units->centre[k]) / units->scale[k];
        variational_recording_add(&series, steps.gap, values);
    }
    return series;
}

size_t variational_series_run(const variational_recording *series, size_t first, size_t most)
{
    size_t count = 1;
    while (count < most && first + count < series->count && isfinite(series->gaps[first + count]))
        count++;
    return count;
}
