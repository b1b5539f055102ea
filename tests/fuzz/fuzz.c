#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <stdio.h>

#include "core/base/duration.h"
#include "core/base/rng.h"

static const char *const MODELS[FUZZ_MODELS] = {
    "{format: 1, fields: [y], state: [x], signal: {b1: 1}, samples: {H: 1, R: 1}, prior: diffuse}",

    "{format: 1, fields: [y], state: [x], late: 3s, history: 16, gate: {sigmas: 2, recover: 2},"
    " features: {old: {lag: y, by: 2}, slow: {ema: y, tau: 1}}, signal: {a1: -1, b1: 1},"
    " samples: {H: 1, R: 1 + abs(old - slow)}, prior: stationary, alarms: {high: x > 0}}",

    "{format: 1, fields: [y], state: [drift], features: {slow: {ema: y, tau: 1}, top: {max: y}},"
    " signal: {a1: -1, b1: 0.9, b2: -0.4}, path: {A1: 1, B2: 1 + abs(top - slow)},"
    " prior: {mean: 0, cov: 1}, max_gap: 1s, history: 8}",

    "{format: 1, fields: [a, b], state: [x, v], hold: [a], outputs: {sum: x + v},"
    " steps: {F: [[1, dt], [0, 1]], Q: {diag: [dt, dt]}},"
    " samples: {H: [[1, 0], [1, 1]], R: [[1, 0.5], [0.5, 1]]}, prior: diffuse, history: 4}",
};

const filterd_model *fuzz_model(size_t index)
{
    static const filterd_model *models[FUZZ_MODELS];
    if (!models[index]) {
        char hash[FILTERD_HASH_SIZE] = "000000000000";
        hash[FILTERD_HASH_SIZE - 2] = (char)('0' + index);
        filterd_source source = {0};
        filterd_error error;
        filterd_bytes_printf(&source.parts[FILTERD_PART_YAML], "%s", MODELS[index]);
        models[index] = filterd_model_from_source(&source, "fuzz.yaml",
                                                  &(filterd_model_options){.hash = hash}, &error);
        filterd_source_free(&source);
        if (!models[index])
            fprintf(stderr, "%s\n", error.message);
        fuzz_require(models[index]);
    }
    return models[index];
}

void fuzz_ticks(filterd_engine *engine, filterd_stream *stream, size_t count)
{
    size_t fields = filterd_model_describe(filterd_stream_model(stream))->fields;
    rng random = rng_new(count, 0);
    for (size_t i = 0; i < count; i++) {
        double values[FILTERD_MAX_FIELDS];
        for (size_t field = 0; field < fields; field++)
            values[field] = rng_below(&random, 8) ? 2 + rng_normal(&random) : NAN;
        int64_t last = filterd_stream_time(stream), t;
        int64_t step = ((int64_t)rng_below(&random, 6) - 1) * DURATION_SECOND / 2;
        if (last == INT64_MIN || __builtin_add_overflow(last, step, &t))
            t = 0;
        filterd_engine_run(engine, &(filterd_tick){stream, t, values}, 1);
    }
}

filterd_bytes fuzz_exercise(filterd_stream *stream)
{
    filterd_engine *engine = filterd_engine_new(filterd_stream_model(stream));
    filterd_forecast forecasts[FILTERD_ENGINES];
    filterd_error error;
    size_t count;
    free(filterd_engine_smooth(engine, stream, 8, &count, &error));
    fuzz_ticks(engine, stream, 6);
    filterd_engine_forecast(engine, stream, DURATION_SECOND, forecasts, &error);
    free(filterd_engine_smooth(engine, stream, 8, &count, &error));
    filterd_engine_free(engine);
    filterd_bytes saved = {0};
    filterd_stream_save(stream, &saved);
    return saved;
}
