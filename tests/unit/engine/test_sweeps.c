/* A sweep gives the log-likelihoods that the same ticks get one by one. */

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/sweep.h"
#include "core/fit/likelihood.h"
#include "core/reference/work.h"
#include "tests/unit/engine/support.h"
#include "tests/unit/harness.h"

enum {
    STREAMS = 11,
    TICKS = 1500,
    WIDTH = 2
};

extern const lanes_kernel lanes_eight_wide;

#define HEAD "{format: 1, fields: [a, b], params: {q: 1}, "

/* Makes q each stream's own. The result borrows from the model. */
static filterd_model *with_own_q(const filterd_model *model)
{
    filterd_spec *spec = likelihood_copy_spec(model->info.spec);
    spec->own_params.param = arena_alloc(spec->pool, 1, sizeof(size_t));
    spec->own_params.columns = 1;
    filterd_model *own = filterd_model_new(spec, NULL, NULL);
    filterd_spec_release(spec);
    return own;
}

static const char *const models[] = {
    HEAD "observe: {a: a}, state: [x, v], prior: diffuse, max_gap: 20s,"
         " signal: {a1: [[0, 1], [0, 0]], b1: {diag: [q, 0.3]}}, samples: {H: [1, 0], R: 1}}",
    HEAD "observe: {a: a, b: b}, state: [x], prior: diffuse, gate: {sigmas: 3, recover: 3},"
         " range: {a: [-50, 50]}, steps: {c: 0.1, F: 0.9, Q: q},"
         " samples: {h0: [0, q], H: [[1], [0.5]], R: {diag: [1, 2 * q]}}}",
    HEAD "observe: {a: a, b: log(b + 4)}, state: [x], prior: {mean: 0, cov: 1},"
         " signal: {a1: -q, b1: 1}, samples: {H: [[1], [1]], R: [[1, 0.5], [0.5, 1]]}}",
    HEAD "observe: {a: a, b: b}, state: [u, v, w, x, y], prior: {cov: {diag: [1, 1, 1, 1, 1]}},"
         " signal: {a1: {diag: [-1, -2, -q, -4, -5]}, b1: {diag: [1, 1, 1, q, 0]}},"
         " samples: {H: [[1, 1, 1, 1, 1], [0, 1, 0, 1, 0]], R: {diag: [0, q]}}}",
    /* The variance of a constant never settles. */
    HEAD "observe: {a: a}, state: [x], prior: diffuse, signal: {b1: 0}, samples: {H: 1, R: q}}",
};

/* Mostly a second apart and whole, so that covariances settle between the odd ones. */
static void make_ticks(int64_t *t, double (*values)[WIDTH])
{
    rng random = rng_new(3, 0);
    const double odd[] = {NAN, NAN, INFINITY, 9, 30, 1e3, -4};
    const int64_t second = 1000000000, gaps[] = {0, second / 2, -3 * second, 60 * second};
    for (size_t i = 0; i < TICKS; i++) {
        size_t gap = rng_below(&random, 600);
        t[i] = (i ? t[i - 1] : 0) + (gap < COUNT_OF(gaps) ? gaps[gap] : second);
        for (size_t j = 0; j < WIDTH; j++) {
            size_t kind = rng_below(&random, 900);
            values[i][j] = kind < COUNT_OF(odd) ? odd[kind] : rng_normal(&random);
        }
        /* A lasting shift, which a gate must take. */
        values[i][0] += i > 1000 && i < 1010 ? 20 : 0;
    }
}

/* Returns the first stream's loglik. */
static double run_one(filterd_engine *engine, filterd_stream **streams, int64_t t,
                      const double *values, sweep_sum *sums)
{
    const filterd_model_info *info = filterd_model_describe(filterd_stream_model(*streams));
    double loglik = NAN;
    for (size_t k = STREAMS; k-- > 0;) {
        const filterd_estimate *out =
            filterd_engine_run(engine, &(filterd_tick){streams[k], t, values}, 1);
        loglik = out->status == FILTERD_ACCEPTED
                     ? out->values[info->layout.engine[FILTERD_REFERENCE].loglik]
                     : NAN;
        sums[k].loglik += isnan(loglik) ? 0 : loglik;
        sums[k].scored += !isnan(loglik);
    }
    return loglik;
}

static void check_sweeps(filterd_model *model, const lanes_kernel *kernel)
{
    static int64_t t[TICKS];
    static double values[TICKS][WIDTH], each[TICKS];
    make_ticks(t, values);
    reference_use_kernel(model, kernel);
    filterd_engine *engine = filterd_engine_new(model);
    size_t capacity = engine_sweep_capacity(engine), swept = 0;
    ck_assert_uint_ge(capacity, STREAMS);
    filterd_stream *plain[STREAMS], *fast[STREAMS];
    sweep_sum wanted[STREAMS] = {0}, sums[STREAMS] = {0};
    for (size_t k = 0; k < STREAMS; k++) {
        const double q = 1.5 - 0.1 * (double)k;
        stream_set_own(plain[k] = filterd_stream_new(model, NULL), &q);
        stream_set_own(fast[k] = filterd_stream_new(model, NULL), &q);
    }
    for (size_t i = 0; i < TICKS; i++)
        each[i] = run_one(engine, plain, t[i], values[i], wanted);

    for (size_t i = 0; i < TICKS;) {
        sweep_result result = engine_sweep(engine, fast, STREAMS,
                                           (sweep_ticks){TICKS - i, WIDTH, t + i, values[i]}, sums);
        support_assert_close(result.count, result.loglik, each + i, 1e-10);
        if (!result.count)
            run_one(engine, fast, t[i], values[i], sums);
        i += result.count ? result.count : 1;
        swept += result.count;
    }
    ck_assert_uint_gt(swept, TICKS * 8 / 10);
    for (size_t k = 0; k < STREAMS; k++) {
        support_assert_close(1, &sums[k].loglik, &wanted[k].loglik, 1e-12);
        ck_assert_uint_eq(sums[k].scored, wanted[k].scored);
        ck_assert_uint_eq(filterd_stream_seq(fast[k]), filterd_stream_seq(plain[k]));
        filterd_stream_free(plain[k]);
        filterd_stream_free(fast[k]);
    }
    filterd_engine_free(engine);
}

START_TEST(sweeps_score_as_single_ticks_do)
{
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        filterd_model *plain = support_model(models[i]), *model = with_own_q(plain);
        check_sweeps(model, &lanes_single_portable);
        check_sweeps(model, lanes_kernel_for(&model->system, cpu_best()));
        check_sweeps(model, &lanes_eight_wide);
        filterd_model_release(model);
        filterd_model_release(plain);
    }
}
END_TEST

START_TEST(a_model_that_looks_back_is_never_swept)
{
#define LEVEL HEAD "state: [x], prior: diffuse, "
    static const char *const others[] = {
        LEVEL "observe: {a: a}, signal: {b1: 1}, samples: {H: b, R: 1}}",
        LEVEL "observe: {a: a}, signal: {b1: 1}, samples: {H: 1, R: 1 + t}}",
        LEVEL "observe: {a: a * q}, signal: {b1: 1}, samples: {H: 1, R: 1}}",
        LEVEL "observe: {a: a}, signal: {b1: abs(a)}, samples: {H: 1, R: 1}}",
        LEVEL "observe: {a: a}, signal: {b1: 1}, samples: {H: 1, R: 1}, late: 1s}",
        LEVEL "observe: {a: a}, signal: {b1: 1}, samples: {H: 1, R: 1}, same_time: drop}",
        LEVEL "observe: {a: a + b}, hold: [b], signal: {b1: 1}, samples: {H: 1, R: 1}}",
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        filterd_model *plain = support_model(others[i]), *model = with_own_q(plain);
        filterd_engine *engine = filterd_engine_new(model);
        ck_assert_msg(!engine_sweep_capacity(engine), "%s", others[i]);
        filterd_engine_free(engine);
        filterd_model_release(model);
        filterd_model_release(plain);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("sweeps");
    TEST_CASE(suite, "scores", sweeps_score_as_single_ticks_do,
              a_model_that_looks_back_is_never_swept);
    return suite;
}
