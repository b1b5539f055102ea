#include "clients/filterctl/variational/structural.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/engine/engine.h"
#include "core/fit/choose.h"
#include "core/variational/series.h"
#include "proto/model/draft_yaml.h"
#include "proto/model/load.h"

#define NOTE "init_model"

/* Each sequence's clock starts at zero. Unsigned, since a sum of gaps may pass the largest time. */
static int64_t later(int64_t t, double gap)
{
    return isinf(gap) ? 0 : (int64_t)((uint64_t)t + (uint64_t)llround(gap * DURATION_SECOND));
}

bool structural_fit(tensors *weights, const variational_recording *recording,
                    const char *const *names, filterd_error *error)
{
    size_t spikes, best = 0;
    variational_recording clean = variational_recording_despike(recording, &spikes);
    filterd_series series = {.width = clean.channels};
    for (size_t first = 0, count; first < clean.count; first += count) {
        count = variational_series_run(&clean, first, SIZE_MAX);
        if (count > series.count) {
            series.count = count;
            best = first;
        }
    }
    series.values = clean.values + best * clean.channels;
    series.t = memory_new(series.count, sizeof *series.t);
    for (size_t i = 1; i < series.count; i++)
        series.t[i] = later(series.t[i - 1], clean.gaps[best + i]);

    filterd_bytes yaml = {0};
    model_choice choice;
    choose_options options = {.every_column = true, .linear = true};
    bool found = choose_model(&series, 1, names, &options, &choice, error);
    if (found)
        draft_write(&choice.model, &yaml);
    choice_free(&choice);
    found = found && (!yaml.failed || filterd_fail(error, 0, "out of memory"));
    if (found)
        tensors_add_note(weights, NOTE,
                         arena_printf(weights->pool, "%.*s", (int)yaml.size, (char *)yaml.data));
    filterd_bytes_free(&yaml);
    free(series.t);
    variational_recording_free(&clean);
    return found;
}

static void run(const filterd_model *model, filterd_stream *stream,
                const variational_recording *recording, double *out)
{
    size_t loglik = filterd_model_describe(model)->layout.engine[FILTERD_REFERENCE].loglik;
    filterd_engine *engine = filterd_engine_new(model);
    filterd_tick tick = {.stream = stream};
    for (size_t t = 0; t < recording->count; t++) {
        if (isinf(recording->gaps[t]))
            filterd_stream_reset(stream);
        tick.t = later(tick.t, recording->gaps[t]);
        tick.values = recording->values + t * recording->channels;
        const filterd_estimate *estimate = filterd_engine_run(engine, &tick, 1);
        out[t] = estimate->status == FILTERD_ACCEPTED ? estimate->values[loglik] : NAN;
    }
    filterd_engine_free(engine);
}

size_t structural_logliks(const tensors *weights, const variational_recording *recording,
                          double *out)
{
    const char *yaml = tensors_note(weights, NOTE);
    if (!yaml)
        return 0;
    filterd_source source = {0};
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML], "%s", yaml);
    filterd_model *model = filterd_model_from_source(&source, NOTE, NULL, NULL);
    filterd_source_free(&source);
    if (!model)
        return 0;
    const filterd_model_info *info = filterd_model_describe(model);
    filterd_stream *stream = filterd_stream_new(model, NULL);
    size_t states = stream && info->fields == recording->channels ? info->states : 0;
    if (states)
        run(model, stream, recording, out);
    filterd_stream_free(stream);
    filterd_model_release(model);
    return states;
}
