/* Gaps, spikes and damaged weights. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/variational/score.h"
#include "core/variational/smoother.h"
#include "core/variational/weights.h"
#include "tests/unit/harness.h"
#include "tests/unit/variational/fixtures.h"

#define D 3

typedef struct {
    double mean[D], cov[D * D], denoised_mean[2], denoised_cov[4], innovation[2], nis, loglik;
} numbers;

static variational_result into(void *owner, size_t index)
{
    numbers *n = (numbers *)owner + index;
    return (variational_result){n->mean,       n->cov,  n->denoised_mean, n->denoised_cov,
                                n->innovation, &n->nis, &n->loglik};
}

static void assert_sound(const numbers *n)
{
    const double *all = (const double *)n;
    bool sound = n->cov[0] > 0 && n->denoised_cov[0] > 0;
    for (size_t i = 0; i < sizeof *n / sizeof *all; i++)
        sound = sound && isfinite(all[i]);
    ck_assert(sound);
}

START_TEST(any_input_leaves_it_finite)
{
    const double gaps[] = {0, 1e-9, 0.3, 1, 1, 1, 1, 2.5, 40, 1e9};
    const double values[] = {NAN, 0, 1, 2, 3, -2, 50, -1e6, 1e12, -1e300, DBL_MIN};
    const size_t ticks = 1500;
    for (variational_posterior kind = 0; kind <= VARIATIONAL_RECURRENT; kind++) {
        variational_model *model = fixture_random_model(D, 8, kind);
        variational_filter *filter = variational_filter_new(model);
        size_t size = variational_state_size(model);
        double *states = memory_new((ticks + 1) * size, sizeof *states);
        numbers *out = memory_new(ticks + 1, sizeof *out), *ahead = out + ticks;
        rng random = rng_new(kind, 0);
        for (size_t t = 0; t < ticks; t++) {
            double *state =
                memcpy(states + (t + 1) * size, states + t * size, size * sizeof *state);
            double y[2] = {values[rng_below(&random, COUNT_OF(values))],
                           values[rng_below(&random, COUNT_OF(values))]};
            double gap = t % 500 == 250 ? 1000 : gaps[rng_below(&random, COUNT_OF(gaps))];
            variational_result result = into(out, t);
            variational_filter_step(filter, state, gap, y, &result);
            assert_sound(&out[t]);
            variational_filter_forecast(filter, state, gap, ahead->mean, ahead->cov,
                                        ahead->denoised_mean, ahead->denoised_cov);
            assert_sound(ahead);
        }
        variational_smooth(filter, ticks, states + size, size, into, out);
        for (size_t t = 0; t < ticks; t++)
            assert_sound(&out[t]);
        free(out);
        free(states);
        free(filter);
        free(model);
    }
}
END_TEST

/* What a disturbance from tick 50 on costs over the 30 ticks that start `after` ticks later. */
static double damage(double spike, size_t spikes, double gap, size_t after)
{
    variational_model *model = fixture_rotation();
    variational_recording ticks = fixture_rotation_ticks(120, 0, 1);
    double clean[120], hurt[120], cost = 0;
    variational_logliks(model, &ticks, clean);
    ticks.gaps[50] = gap;
    for (size_t t = 50; t < 50 + spikes; t++)
        ticks.values[2 * t] += spike;
    variational_logliks(model, &ticks, hurt);
    for (size_t t = 50 + after; t < 80 + after; t++)
        cost += clean[t] - hurt[t];
    variational_recording_free(&ticks);
    free(model);
    return cost;
}

START_TEST(a_spike_costs_no_more_than_a_missing_value)
{
    for (int power = 2; power < 300; power *= 2)
        ck_assert_double_lt(damage(pow(10, power), 1, 1, 1), damage(NAN, 1, 1, 1) + 0.5);
}
END_TEST

START_TEST(it_recovers_from_bursts_and_gaps)
{
    ck_assert_double_lt(damage(100, 10, 1, 15), 2);
    ck_assert_double_lt(damage(1e300, 10, 1, 15), 2);
    const double gaps[] = {0, 7, 1000, 1e12};
    for (size_t i = 0; i < COUNT_OF(gaps); i++)
        ck_assert_double_lt(damage(0, 0, gaps[i], 3), 2);
}
END_TEST

START_TEST(a_lasting_shift_is_followed)
{
    variational_model *model = fixture_rotation();
    variational_filter *filter = variational_filter_new(model);
    double *state = memory_new(variational_state_size(model), sizeof *state);
    numbers out;
    variational_result result = into(&out, 0);
    for (size_t t = 0; t < 40; t++) {
        double y[2] = {t < 20 ? 3 : 503, -2};
        variational_filter_step(filter, state, 1, y, &result);
        if (t == 20)
            ck_assert_double_eq_tol(out.denoised_mean[0], 3, 1);
        if (t > 20)
            ck_assert_double_eq_tol(out.denoised_mean[0], 503, 5);
    }
    free(state);
    free(filter);
    free(model);
}
END_TEST

START_TEST(the_typical_gap_ignores_pauses_and_dropped_ticks)
{
    variational_recording ticks = fixture_rotation_ticks(400, 0, 1);
    variational_units units;
    double steps[2];
    for (size_t t = 1; t < ticks.count; t++)
        ticks.gaps[t] = t % 100 == 0 ? 86400 : t % 10 == 0 ? 120 : 60;
    variational_recording_measure(&ticks, &units, steps);
    ck_assert_double_eq(units.gap, 60);
    for (size_t t = 1; t < ticks.count; t++)
        ticks.gaps[t] = t % 100 == 0 ? 86400 : (double)(t % 3);
    variational_recording_measure(&ticks, &units, steps);
    ck_assert_double_eq_tol(units.gap, 1, 0.01);
    variational_recording_free(&ticks);
}
END_TEST

static void assert_refused(const tensors *set, const char *cause)
{
    filterd_error error;
    ck_assert_ptr_null(variational_weights_read(set, VARIATIONAL_SERVED, &error));
    ck_assert_msg(strstr(error.message, cause), "%s", error.message);
}

START_TEST(weights_round_trip_and_damage_is_named)
{
    filterd_spec spec = {0};
    filterd_model_info info = {
        .spec = &spec, .channels = 2, .channel_names = (const char *[]){"u", "v"}};
    variational_model *model = fixture_random_model(D, 8, VARIATIONAL_RECURRENT);
    tensors *set = variational_weights_new(model, model, &info);
    variational_model *read = variational_weights_read(set, VARIATIONAL_SERVED, NULL);
    ck_assert_uint_eq(read->count, model->count);
    ck_assert_mem_eq(read->weights, model->weights, model->count * sizeof(double));
    ck_assert(variational_weights_match(set, &info));
    info.channel_names = (const char *[]){"v", "u"};
    ck_assert(!variational_weights_match(set, &info));

    ((tensor *)tensors_find(set, "kernel.w2"))->shape[0]--;
    assert_refused(set, "kernel.w2");
    *(double *)tensors_find(set, "scale")->data = 0;
    assert_refused(set, "'scale' holds 0");
    ((tensor *)tensors_find(set, "lq"))->shape[0] = 17;
    assert_refused(set, "17 states");
    set->note_count = 0;
    assert_refused(set, "not weights of the variational engine");
    tensors_free(set);
    free(read);
    free(model);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("variational robust");
    TEST_CASE(suite, "robust", any_input_leaves_it_finite,
              a_spike_costs_no_more_than_a_missing_value, it_recovers_from_bursts_and_gaps,
              a_lasting_shift_is_followed, the_typical_gap_ignores_pauses_and_dropped_ticks,
              weights_round_trip_and_damage_is_named);
    return suite;
}
