#include "tests/unit/engine/support.h"

#include <check.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/simulate/simulator.h"
#include "proto/model/load.h"

const char *const support_models[] = {
    "{format: 1, fields: [y], state: [x], signal: {a1: -1, b1: 1, b2: 0.5}, path: {A1: 1, B2: 1},"
    " prior: stationary, max_gap: 0.3}",

    "{format: 1, fields: [y], state: [x], signal: {a1: -40, b1: 1}, samples: {H: 1, R: 0.1},"
    " prior: stationary, history: 40, outputs: {twice: 2 * x}, alarms: {high: x > 0}}",

    "{format: 1, fields: [e, n, accuracy], observe: {east: e, north: n}, state: [x, y, u, v],"
    " signal: {a1: [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]],"
    " b1: [[0, 0], [0, 0], [1, 0], [0, 1]]}, prior: diffuse, gate: {sigmas: 1.5, recover: 1},"
    " samples: {H: [[1, 0, 0, 0], [0, 1, 0, 0]], R: [[accuracy^2, 0.1], [0.1, 1]]}}",

    "{format: 1, fields: [y], state: [p, q], prior: {mean: [y, 0], cov: {diag: [1, 1]}},"
    " features: {slow: {ema: y, tau: 0.5}, past: {lag: y, by: 0.5}, v: {variance: y, tau: 1},"
    " top: {max: y}, low: {min: y}, area: {integral: y}},"
    " signal: {a0: [tanh(area), sin(t)], a1: [[-1, 2 + tanh(y - past)], [-2, -1]],"
    " b1: {diag: [1, sqrt(1 + tanh(v))]}},"
    " path: {A1: [[1 + sin(y - slow) / 2, tanh(top - low)]], B2: 0.2}}",

    "{format: 1, fields: [a, b, c], state: [x, y], prior: diffuse,"
    " steps: {F: [[1, dt], [0, 0.9]], Q: [[dt^2, dt], [dt, 1]]},"
    " samples: {H: [[1, 0], [1, 1], [0, 2]], R: {diag: [1, 0, 2]}}}",

    "{format: 1, fields: [a, b, c], state: [x, y, z], prior: diffuse,"
    " signal: {a1: {diag: [-1, -9, 0]}, b1: {diag: [1, 2, 1]}},"
    " path: {A1: [[1, 0, 1], [0, 1, 0], [0, 1, 1]], B1: {diag: [0.3, 0, 0]}, B2: {diag: [1, 1, "
    "1]}}}",

    "{format: 1, fields: [a, b], observe: {v: b, u: a + b}, state: [x], prior: diffuse,"
    " params: {q: {value: 9, min: 0, adapt: 50}, r: {value: 0.1, adapt: 20},"
    "  pull: {value: 99, min: 0, adapt: 50}},"
    " signal: {a1: -pull, b1: q}, samples: {H: [1, 1], R: {diag: [r, 1]}}, gate: {sigmas: 2, "
    "recover: 1},"
    " resolution: {b: 0.5}, range: {a: [-102, 3]}, outputs: {m: moves},"
    " features: {z: {innovation: u, ticks: 3}, moves: {variance: x, tau: 1}},"
    " alarms: {off: {when: z > 0, until: z < -0.3, for: 0.1}}}",

    "{format: 1, fields: [y], state: [x], prior: diffuse, resolution: {y: 0.1},"
    " params: {q: {value: 1, min: 0, adapt: 50}, nu: {value: 4, min: 2, max: 30, adapt: 50}},"
    " steps: {F: 1, Q: q}, samples: {H: 1, R: 1, tails: nu}}",
    NULL,
};

filterd_model *support_model(const char *yaml)
{
    filterd_source source = {0};
    filterd_error error = {0};
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML], "%s", yaml);
    filterd_model *model = filterd_model_from_source(&source, "test.yaml", NULL, &error);
    filterd_source_free(&source);
    ck_assert_msg(model, "%s", error.message);
    return model;
}

support_row *support_ticks(const filterd_model *model, size_t count, uint64_t seed)
{
    const filterd_model_info *info = filterd_model_describe(model);
    support_row *rows = memory_new(count, sizeof *rows);
    filterd_error error = {0};
    simulator *sim = simulator_new(model, NULL, seed, &error);
    ck_assert_msg(sim, "%s", error.message);
    rng random = rng_new(seed, 1);
    int64_t t = INT64_C(1700000000000000000);
    for (size_t i = 0; i < count; i++) {
        double state[FILTERD_MAX_STATES];
        t += rng_below(&random, 10) ? (int64_t)(1e8 * rng_exponential(&random)) : 0;
        rows[i].t = t;
        ck_assert_msg(simulator_next(sim, t, NULL, rows[i].values, state, &error), "%s",
                      error.message);
        for (size_t k = 0; k < info->fields; k++)
            rows[i].values[k] = rng_below(&random, 6) ? rows[i].values[k] : NAN;
    }
    simulator_free(sim);
    return rows;
}

const filterd_estimate *support_tick(filterd_engine *engine, filterd_stream *stream, double seconds,
                                     const double *values)
{
    return filterd_engine_run(engine, &(filterd_tick){stream, llround(seconds * 1e9), values}, 1);
}

void support_assert_same_state(const filterd_stream *a, const filterd_stream *b)
{
    filterd_bytes first = {0}, second = {0};
    filterd_stream_save(a, &first);
    filterd_stream_save(b, &second);
    ck_assert_uint_eq(first.size, second.size);
    ck_assert_mem_eq(first.data, second.data, first.size);
    filterd_bytes_free(&first);
    filterd_bytes_free(&second);
}

void support_assert_close(size_t count, const double *a, const double *b, double tolerance)
{
    for (size_t i = 0; i < count; i++)
        if (!(isnan(a[i]) && isnan(b[i])) && !(fabs(a[i] - b[i]) <= tolerance * (1 + fabs(b[i]))))
            ck_abort_msg("entry %zu is %.17g, and should be %.17g", i, a[i], b[i]);
}
