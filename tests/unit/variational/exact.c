/* On a linear-Gaussian system with the true parameters, the reference engine has every answer. */
#include <math.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/engine/engine.h"
#include "core/learn/adam.h"
#include "core/variational/objective.h"
#include "core/variational/score.h"
#include "core/variational/series.h"
#include "core/variational/weights.h"
#include "proto/model/load.h"
#include "proto/weights/weights.h"
#include "tests/unit/harness.h"
#include "tests/unit/variational/fixtures.h"

#define TICKS 200
#define TOLERANCE 1e-9

static const char yaml[] =
    "format: 1\n"
    "fields: [u, v]\n"
    "state: [a, b]\n"
    "history: 1000\n"
    "steps:\n"
    "  F: [[0.95 * cos(0.3), -0.95 * sin(0.3)],\n"
    "      [0.95 * sin(0.3), 0.95 * cos(0.3)]]\n"
    "  Q: {diag: [0.09, 0.09]}\n"
    "samples: {h0: [3, -2], H: [[1, 0], [0.5, 1]], R: {diag: [0.25, 0.25]}}\n"
    "prior: {mean: [0, 0], cov: {diag: [1, 1]}}\n";

typedef struct {
    filterd_model *model;
    filterd_engine *engine;
    filterd_stream *stream;
    filterd_engine_layout exact, learned;
} rig;

/* Both engines in one model, loaded from the bytes of its files. */
static rig rig_new(void)
{
    filterd_source source = {0};
    filterd_error error;
    filterd_bytes_append(&source.parts[FILTERD_PART_YAML], yaml, strlen(yaml));
    filterd_model *bare = filterd_model_from_source(&source, "m.yaml", NULL, &error);
    ck_assert_msg(bare, "%s", error.message);
    variational_model *truth = fixture_rotation();
    tensors *weights = variational_weights_new(truth, truth, filterd_model_describe(bare));
    ck_assert(filterd_weights_encode(weights, &source.parts[FILTERD_PART_VARIATIONAL]));
    rig out = {.model = filterd_model_from_source(&source, "m.yaml", NULL, &error)};
    ck_assert_msg(out.model, "%s", error.message);
    out.engine = filterd_engine_new(out.model);
    out.stream = filterd_stream_new(out.model, NULL);
    out.exact = filterd_model_describe(out.model)->layout.engine[FILTERD_REFERENCE];
    out.learned = filterd_model_describe(out.model)->layout.engine[FILTERD_VARIATIONAL];
    ck_assert_uint_eq(out.learned.states, 2);
    tensors_free(weights);
    free(truth);
    filterd_model_release(bare);
    filterd_source_free(&source);
    return out;
}

static void rig_free(rig *r)
{
    filterd_stream_free(r->stream);
    filterd_engine_free(r->engine);
    filterd_model_release(r->model);
}

static const double *feed(rig *r, const variational_recording *ticks, size_t t)
{
    filterd_tick tick = {r->stream, (int64_t)t * DURATION_SECOND, ticks->values + 2 * t};
    return filterd_engine_run(r->engine, &tick, 1)->values;
}

static void assert_same(const double *actual, const double *expected, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (isnan(expected[i]))
            ck_assert_double_nan(actual[i]);
        else
            ck_assert_double_eq_tol(actual[i], expected[i], TOLERANCE);
    }
}

/* The laws of x, and of H x + h0. */
static void assert_same_laws(const rig *r, const double *actual, const double *expected)
{
    const double *x = expected + r->exact.mean, *p = expected + r->exact.cov;
    double cross = 0.5 * p[0] + p[1];
    assert_same(actual + r->learned.mean, x, 2);
    assert_same(actual + r->learned.cov, p, 4);
    assert_same(actual + r->learned.denoised_mean, (double[]){3 + x[0], -2 + 0.5 * x[0] + x[1]}, 2);
    assert_same(actual + r->learned.denoised_cov,
                (double[]){p[0], cross, cross, 0.25 * p[0] + p[1] + p[3]}, 4);
}

START_TEST(filter_and_smoother_match_the_reference)
{
    rig r = rig_new();
    variational_recording ticks = fixture_rotation_ticks(TICKS, 0.3, 1);
    for (size_t t = 0; t < TICKS; t++) {
        const double *values = feed(&r, &ticks, t);
        assert_same_laws(&r, values, values);
        assert_same(values + r.learned.innovation, values + r.exact.innovation, 2);
        assert_same(values + r.learned.nis, values + r.exact.nis, 1);
        assert_same(values + r.learned.loglik, values + r.exact.loglik, 1);
    }
    size_t count;
    filterd_estimate *smoothed = filterd_engine_smooth(r.engine, r.stream, TICKS, &count, NULL);
    ck_assert_uint_eq(count, TICKS);
    for (size_t t = 0; t < count; t++)
        assert_same_laws(&r, smoothed[t].values, smoothed[t].values);
    free(smoothed);
    variational_recording_free(&ticks);
    rig_free(&r);
}
END_TEST

/* One stream skips five ticks that the other gets empty. */
START_TEST(a_long_gap_equals_empty_ticks)
{
    rig full = rig_new(), gapped = rig_new();
    variational_recording ticks = fixture_rotation_ticks(20, 0, 2);
    filterd_forecast ahead[FILTERD_ENGINES];
    for (size_t t = 0; t < 20; t++) {
        if (t < 10 || t >= 15) {
            assert_same_laws(&full, feed(&gapped, &ticks, t), feed(&full, &ticks, t));
            continue;
        }
        ticks.values[2 * t] = ticks.values[2 * t + 1] = NAN;
        const double *empty = feed(&full, &ticks, t);
        ck_assert(filterd_engine_forecast(gapped.engine, gapped.stream,
                                          (int64_t)(t - 9) * DURATION_SECOND, ahead, NULL));
        const filterd_forecast *law = &ahead[FILTERD_VARIATIONAL];
        const double *clean = empty + full.learned.denoised_cov;
        assert_same(law->mean, empty + full.exact.mean, 2);
        assert_same(law->cov, empty + full.exact.cov, 4);
        assert_same(law->y_mean, empty + full.learned.denoised_mean, 2);
        assert_same(law->y_cov, (double[]){clean[0] + 0.25, clean[1], clean[2], clean[3] + 0.25},
                    4);
    }
    size_t count;
    filterd_estimate *all = filterd_engine_smooth(full.engine, full.stream, 20, &count, NULL);
    filterd_estimate *some = filterd_engine_smooth(gapped.engine, gapped.stream, 20, &count, NULL);
    ck_assert_uint_eq(count, 15);
    for (size_t t = 0; t < count; t++)
        assert_same_laws(&full, some[t].values, all[t < 10 ? t : t + 5].values);
    free(all);
    free(some);
    variational_recording_free(&ticks);
    rig_free(&full);
    rig_free(&gapped);
}
END_TEST

static double exact_loss(const variational_recording *ticks)
{
    rig r = rig_new();
    double total = 0, count = 0;
    for (size_t t = 0; t < ticks->count; t++) {
        double loglik = feed(&r, ticks, t)[r.exact.loglik];
        total -= isnan(loglik) ? 0 : loglik;
        count += !isnan(loglik);
    }
    rig_free(&r);
    return total / count;
}

START_TEST(the_elbo_is_tight_for_the_structured_posterior)
{
    variational_recording ticks = fixture_rotation_ticks(TICKS, 0.3, 3);
    variational_model *truth = fixture_rotation();
    variational_bound bound = variational_elbo(truth, &ticks, 4, 1);
    ck_assert_double_eq_tol(bound.loss, exact_loss(&ticks), TOLERANCE);
    ck_assert_double_lt(bound.error, TOLERANCE);
    free(truth);
    variational_recording_free(&ticks);
}
END_TEST

/* The true model under a recurrent posterior that alone is trained, which makes the bound as hard
 * to keep as it can be. */
START_TEST(the_elbo_is_a_bound_for_the_recurrent_posterior)
{
    variational_model *truth = fixture_rotation();
    variational_model *model = fixture_random_model(2, 8, VARIATIONAL_RECURRENT);
    memcpy(model->weights, truth->weights, truth->count * sizeof(double));
    memcpy(model->pace, truth->pace, sizeof truth->pace);
    variational_recording ticks = fixture_rotation_ticks(12, 0, 4);
    variational_recording series = variational_series(&ticks, &model->units, 1);
    double exact = exact_loss(&ticks), *gradient = memory_new(model->count, sizeof *gradient);
    objective *goal = objective_new(model, ticks.count);
    adam *optimiser =
        adam_new(model->count - truth->count, &(adam_settings){0.01, 0.9, 0.99, 1, 0, 400});
    rng random = rng_new(5, 0);
    variational_bound bound = {0};
    for (size_t step = 0; step <= 400; step++) {
        if (step % 100 == 0) {
            bound = variational_elbo(model, &ticks, 100, step);
            ck_assert_double_gt(bound.loss, exact - 3 * bound.error);
        }
        for (size_t window = 0; window < OBJECTIVE_BATCH; window++)
            objective_set_window(goal, window, &series, 0, ticks.count, 0, &random);
        objective_evaluate(goal, ticks.count, gradient);
        adam_step(optimiser, model->weights + truth->count, gradient + truth->count);
    }
    ck_assert_double_lt(bound.loss, exact + 0.05);
    adam_free(optimiser);
    objective_free(goal);
    free(gradient);
    variational_recording_free(&series);
    variational_recording_free(&ticks);
    free(model);
    free(truth);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("variational exact");
    TEST_CASE(suite, "exact", filter_and_smoother_match_the_reference,
              a_long_gap_equals_empty_ticks, the_elbo_is_tight_for_the_structured_posterior,
              the_elbo_is_a_bound_for_the_recurrent_posterior);
    return suite;
}
