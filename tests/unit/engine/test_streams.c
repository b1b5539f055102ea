/* What happens to one stream: refusals, resets, migrations, alarms and forecasts. */

#include <math.h>
#include <stdlib.h>

#include "tests/unit/engine/support.h"
#include "tests/unit/harness.h"

#define WALK "format: 1, state: [x], signal: {b1: 1}, prior: {mean: 0, cov: 2}"
#define READ_WALK WALK ", fields: [y], samples: {H: 1, R: 1}"
#define TICK(seconds, ...) support_tick(engine, stream, seconds, (const double[]){__VA_ARGS__})

static filterd_engine *engine;
static filterd_stream *stream;

static void finish(void)
{
    filterd_engine_free(engine);
    filterd_stream_free(stream);
    engine = NULL;
    stream = NULL;
}

/* Starts a stream, or moves the one that there is to this model. */
static void use(const char *yaml)
{
    filterd_model *model = support_model(yaml);
    filterd_stream *next =
        stream ? filterd_stream_migrate(stream, model, NULL) : filterd_stream_new(model, NULL);
    finish();
    stream = next;
    engine = filterd_engine_new(model);
    filterd_model_release(model);
}

static const filterd_layout *layout(void)
{
    return &filterd_model_describe(filterd_stream_model(stream))->layout;
}

static void expect_law(const filterd_estimate *out, uint32_t flags, double mean, double variance)
{
    ck_assert_msg(out->status == FILTERD_ACCEPTED, "%s", out->cause);
    ck_assert_uint_eq(out->flags, flags);
    support_assert_close(2, out->values + layout()->engine[FILTERD_REFERENCE].mean,
                         (const double[]){mean, variance}, 1e-13);
}

START_TEST(a_late_tick_takes_its_place)
{
    use("{" READ_WALK ", late: 1.5}");
    TICK(1, 1);
    TICK(3, 3);
    const filterd_estimate *out = TICK(2, 2);
    expect_law(out, FILTERD_FLAG_LATE, 17.0 / 7, 13.0 / 21);
    ck_assert_uint_eq(out->seq, 3);
    ck_assert_int_eq(out->t, 3000000000);
    ck_assert_int_eq(TICK(1.4, 0)->status, FILTERD_REFUSED_LATE);
    finish();
}
END_TEST

START_TEST(a_refused_tick_changes_nothing)
{
    use("{" WALK ", fields: [p, r], observe: {y: log(p)}, samples: {H: 1, R: r}, late: 5,"
        " same_time: drop, features: {old: {lag: y, by: 1}}}");
    TICK(1, 2, 1);
    TICK(10, 3, 1);
    filterd_bytes saved = {0};
    filterd_stream_save(stream, &saved);
    filterd_stream *before =
        filterd_stream_load(filterd_stream_model(stream), saved.data, saved.size, NULL);

    ck_assert_int_eq(TICK(2, 2, 1)->status, FILTERD_REFUSED_LATE);
    ck_assert_int_eq(TICK(11, INFINITY, 1)->status, FILTERD_REFUSED_INFINITE);
    ck_assert_str_eq(TICK(11, -1, 1)->cause, "observe.y: `log(p)` has no finite value");
    ck_assert_int_eq(TICK(11, 2, -1)->status, FILTERD_REFUSED_FORMULA);
    ck_assert_int_eq(TICK(9, 2, -1)->status, FILTERD_REFUSED_FORMULA);
    ck_assert_int_eq(TICK(10, 4, 1)->status, FILTERD_REFUSED_SAME_TIME);
    support_assert_same_state(stream, before);
    filterd_bytes_free(&saved);
    filterd_stream_free(before);
    finish();
}
END_TEST

START_TEST(a_stream_that_cannot_go_on_starts_again)
{
    use("{format: 1, fields: [y], state: [x], signal: {a1: 1, b1: sqrt(y)}, samples: {H: 1, R: 1},"
        " prior: {mean: 0, cov: 1}}");
    TICK(0, -2);
    expect_law(TICK(1, 4), FILTERD_FLAG_RESET, 2, 0.5);
    expect_law(TICK(1e6, 6), FILTERD_FLAG_RESET, 3, 0.5);
    filterd_stream_reset(stream);
    const filterd_estimate *out = TICK(5, 8);
    expect_law(out, FILTERD_FLAG_RESET, 4, 0.5);
    ck_assert_uint_eq(out->seq, 4);
    finish();
}
END_TEST

START_TEST(a_reload_keeps_what_has_the_same_name)
{
    use("{" READ_WALK ", features: {top: {max: y}}}");
    TICK(0, 3); /* N(2, 2/3) */
    use("{" WALK ", fields: [y, r], observe: {y: y}, samples: {H: 1, R: r},"
        " features: {low: {min: y}, top: {max: y}}, outputs: {range: top - low}}");
    filterd_estimate last;
    ck_assert(filterd_stream_last(stream, &last));
    expect_law(&last, 0, 2, 2.0 / 3);
    ck_assert_uint_eq(TICK(0.5, 9, NAN)->flags, FILTERD_FLAG_WAITING);
    const filterd_estimate *out = TICK(1, 0, 5.0 / 3);
    expect_law(out, 0, 1, 5.0 / 6);
    ck_assert_double_eq(out->values[layout()->out], 3);

    use("{" WALK ", fields: [y], path: {B2: 1}}");
    expect_law(TICK(2, 7), 0, 1, 11.0 / 6);
    use("{" WALK ", fields: [z], samples: {H: 1, R: 2}}");
    out = TICK(3, 4);
    expect_law(out, FILTERD_FLAG_RESET, 2, 1);
    ck_assert_uint_eq(out->seq, 5);
    finish();
}
END_TEST

START_TEST(alarms_change_only_on_a_value)
{
    use("{" READ_WALK ", alarms: {hot: x > 1, odd: nis > 9}}");
    ck_assert_uint_eq(TICK(0, 0)->alarms, 0);
    ck_assert_uint_eq(TICK(1, 9)->alarms_changed, 3);
    const filterd_estimate *out = TICK(2, NAN);
    ck_assert_uint_eq(out->alarms, 3);
    ck_assert_uint_eq(out->alarms_changed, 0);
    ck_assert_uint_eq(TICK(3, 6)->alarms, 1);
    finish();
}
END_TEST

START_TEST(a_forecast_is_what_the_next_tick_meets)
{
    for (const char *const *yaml = support_models; *yaml; yaml++) {
        if (strstr(*yaml, "range:") || strstr(*yaml, "tails:")) /* nis is then another measure */
            continue;
        use(*yaml);
        const filterd_model_info *info = filterd_model_describe(filterd_stream_model(stream));
        const filterd_engine_layout *at = &layout()->engine[FILTERD_REFERENCE];
        filterd_forecast ahead[FILTERD_ENGINES];
        ck_assert(!filterd_engine_forecast(engine, stream, 1, ahead, NULL));
        support_row *rows = support_ticks(filterd_stream_model(stream), 30, 5);
        for (size_t i = 0; i < 30; i++)
            filterd_engine_run(engine, &(filterd_tick){stream, rows[i].t, rows[i].values}, 1);

        ck_assert(filterd_engine_forecast(engine, stream, 700000000, ahead, NULL));
        const filterd_forecast *law = &ahead[FILTERD_REFERENCE];
        /* The first channel, one deviation off: nis is 1, and the mean moves by its regression. */
        double values[SUPPORT_MAX_VALUES] = {law->y_mean[0] + sqrt(law->y_cov[0]), NAN, NAN};
        filterd_stream *copy = filterd_stream_migrate(stream, filterd_stream_model(stream), NULL);
        filterd_tick tick = {copy, rows[29].t + 700000000, values};
        const filterd_estimate *out = filterd_engine_run(engine, &tick, 1);
        ck_assert_double_eq_tol(out->values[at->nis], 1, 1e-9);
        ck_assert_double_eq_tol(out->values[at->innovation], sqrt(law->y_cov[0]), 1e-9);
        values[0] = NAN;
        tick.stream = stream;
        out = filterd_engine_run(engine, &tick, 1);
        support_assert_close(info->states, law->mean, out->values + at->mean, 1e-12);
        support_assert_close(info->states * info->states, law->cov, out->values + at->cov, 1e-12);
        filterd_stream_free(copy);
        free(rows);
        finish();
    }
}
END_TEST

START_TEST(smoothing_a_short_history_matches_a_long_one)
{
    filterd_estimate *smoothed[2];
    size_t counts[2];
    for (size_t k = 0; k < 2; k++) {
        use(k ? "{" READ_WALK ", history: 1000}" : "{" READ_WALK ", history: 70}");
        for (int i = 0; i < 500; i++)
            TICK(i, sin(i));
        smoothed[k] = filterd_engine_smooth(engine, stream, 100, &counts[k], NULL);
        finish();
    }
    ck_assert_uint_eq(counts[0], 70);
    ck_assert_uint_eq(counts[1], 100);
    for (size_t i = 0; i < 70; i++) {
        ck_assert_uint_eq(smoothed[0][i].seq, 431 + i);
        support_assert_close(6, smoothed[0][i].values, smoothed[1][30 + i].values, 0);
    }
    free(smoothed[0]);
    free(smoothed[1]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("streams");
    TEST_CASE(suite, "ticks", a_late_tick_takes_its_place, a_refused_tick_changes_nothing,
              a_stream_that_cannot_go_on_starts_again, a_reload_keeps_what_has_the_same_name,
              alarms_change_only_on_a_value);
    TEST_CASE(suite, "ahead and back", a_forecast_is_what_the_next_tick_meets,
              smoothing_a_short_history_matches_a_long_one);
    return suite;
}
