/* The tape's gradient in float, against central differences of the same loss computed in double. */
#include <stdlib.h>

#include "core/variational/real_double.h"

#include "core/base/cpu.h"
#include "core/base/memory.h"
#include "core/variational/elbo.h"
#include "core/variational/filter.h"
#include "core/variational/objective.h"
#include "core/variational/series.h"
#include "tests/unit/harness.h"
#include "tests/unit/variational/fixtures.h"

#define LENGTH 5
#define SEED 7
#define PROBES 150 /* at most this many weights are checked, evenly spread */

/* A network as model.h defines it, in double throughout. */
static void plain_net(const variational_net *net, const double *weights, const float *narrow,
                      size_t count, const double *in, double *out)
{
    (void)narrow;
    for (size_t p = 0; p < count; p++, in += net->inputs, out += net->outputs) {
        double terms[VARIATIONAL_MAX_TERMS] = {1};
        memcpy(terms + 1, in, net->inputs * sizeof *in);
        for (size_t h = 0; h < net->hidden; h++)
            terms[1 + net->inputs + h] =
                tanh(dot(NULL, 1 + net->inputs, weights + net->w1 + h, net->hidden, terms, 1));
        size_t n = variational_terms(net);
        for (size_t o = 0; o < net->outputs; o++)
            out[o] = dot(NULL, n, weights + net->w2 + o * n, 1, terms, 1);
    }
}

/* The batch's windows follow one another in the series. */
static double loss_in_double(const variational_model *model, const variational_recording *series,
                             size_t length)
{
    static elbo_step steps[LENGTH];
    context c = {model, model->shape.states, 2, &(variational_kernels){.net = plain_net}, NULL};
    rng random = rng_new(SEED, 0);
    double total = 0;
    for (size_t window = 0; window < OBJECTIVE_BATCH; window++) {
        for (size_t t = 0; t < length; t++) {
            const double *values = series->values + 2 * (window * LENGTH + t);
            steps[t].y.gap = t ? series->gaps[window * LENGTH + t] : 1;
            for (size_t k = 0; k < 2; k++) {
                steps[t].y.known[k] = !isnan(values[k]);
                steps[t].y.value[k] = isnan(values[k]) ? 0 : values[k];
            }
            for (size_t i = 0; i < states(&c); i++)
                steps[t].draw[i] = rng_normal(&random);
        }
        total += elbo_loss(&c, length, steps);
    }
    return total;
}

static double loss_on_tape(objective *goal, const variational_recording *series, size_t length,
                           double *gradient)
{
    rng random = rng_new(SEED, 0);
    for (size_t window = 0; window < OBJECTIVE_BATCH; window++)
        objective_set_window(goal, window, series, window * LENGTH, length, 0, &random);
    return objective_evaluate(goal, length, gradient);
}

static double difference(variational_model *model, const variational_recording *series, size_t w)
{
    const double h = 1e-6, kept = model->weights[w];
    model->weights[w] = kept + h;
    double above = loss_in_double(model, series, LENGTH);
    model->weights[w] = kept - h;
    double below = loss_in_double(model, series, LENGTH);
    model->weights[w] = kept;
    return (above - below) / (2 * h);
}

static void check_gradient(size_t d, size_t hidden, variational_posterior posterior)
{
    variational_model *model = fixture_random_model(d, hidden, posterior);
    variational_recording ticks = fixture_rotation_ticks(OBJECTIVE_BATCH * LENGTH, 0.2, 3);
    for (size_t t = 1; t < ticks.count; t++)
        ticks.gaps[t] = 0.25 * (double)(1 + t % 7);
    variational_recording series = variational_series(&ticks, &model->units, 1);

    size_t stride = 1 + model->count / PROBES;
    double *expected = memory_new(model->count, sizeof *expected), largest = 0;
    double *gradient = memory_new(model->count, sizeof *gradient);
    for (size_t w = 0; w < model->count; w += w < model->nets[0].w1 ? 1 : stride) {
        expected[w] = difference(model, &series, w);
        largest = fmax(largest, fabs(expected[w]));
    }
    ck_assert_double_gt(largest, 1);

    for (cpu_level level = CPU_PORTABLE; level <= CPU_AVX512; level++) {
        setenv("FILTERD_CPU", cpu_name(level), 1);
        objective *goal = objective_new(model, LENGTH);
        /* A shorter recording first: nothing of it may linger. */
        for (size_t length = 1; length <= LENGTH; length += LENGTH - 1) {
            double loss = loss_in_double(model, &series, length);
            ck_assert_double_eq_tol(loss_on_tape(goal, &series, length, gradient), loss,
                                    1e-4 * fabs(loss));
        }
        for (size_t w = 0; w < model->count; w += w < model->nets[0].w1 ? 1 : stride)
            ck_assert_double_eq_tol(gradient[w], expected[w],
                                    2e-3 * fabs(expected[w]) + 1e-5 * largest);
        objective_free(goal);
    }
    free(gradient);
    free(expected);
    variational_recording_free(&series);
    variational_recording_free(&ticks);
    free(model);
}

START_TEST(structured_posterior)
{
    check_gradient(1, 8, VARIATIONAL_STRUCTURED);
    check_gradient(3, 8, VARIATIONAL_STRUCTURED);
}
END_TEST

START_TEST(linear_model)
{
    check_gradient(2, 0, VARIATIONAL_STRUCTURED);
}
END_TEST

START_TEST(recurrent_posterior)
{
    check_gradient(3, 8, VARIATIONAL_RECURRENT);
}
END_TEST

START_TEST(served_networks_match_their_definition)
{
    enum {
        POINTS = 19
    }; /* more than any vector holds, and no multiple of one */
    static double in[POINTS * VARIATIONAL_MAX_PORTS], out[COUNT_OF(in)], expected[COUNT_OF(in)];
    variational_model *model = fixture_random_model(3, 12, VARIATIONAL_RECURRENT);
    rng random = rng_new(SEED, 0);
    for (size_t i = 0; i < COUNT_OF(in); i++)
        in[i] = rng_normal(&random);
    for (cpu_level level = CPU_PORTABLE; level <= CPU_AVX512; level++) {
        setenv("FILTERD_CPU", cpu_name(level), 1);
        variational_filter *filter = variational_filter_new(model);
        for (const variational_net *net = model->nets; net < model->nets + VARIATIONAL_NETS;
             net++) {
            plain_net(net, model->weights, NULL, POINTS, in, expected);
            filter->kernels->net(net, model->weights, filter->narrow, POINTS, in, out);
            for (size_t i = 0; i < POINTS * net->outputs; i++)
                ck_assert_double_eq_tol(out[i], expected[i], 1e-5);
        }
        free(filter);
    }
    free(model);
}
END_TEST

START_TEST(functions_match_the_c_library)
{
    const struct {
        tape_kind kind;
        double (*exact)(double), low, high, tolerance;
    } cases[] = {{TAPE_EXP, exp, -30, 30, 5e-6},
                 {TAPE_LOG, log, 1e-6, 50, 1e-6},
                 {TAPE_TANH, tanh, -9, 9, 1e-5}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tape *t = tape_new(1, 0);
        tape_node result = tape_unary(t, cases[i].kind, tape_weight(t, 0), 0, 0);
        for (int step = 0; step <= 500; step++) {
            double x = (float)(cases[i].low + (cases[i].high - cases[i].low) * step / 500), slope;
            double exact = cases[i].exact(x);
            ck_assert_double_eq_tol(tape_run(t, &x, result, &slope) / TAPE_LANES, exact,
                                    cases[i].tolerance * (fabs(exact) + (i > 0)));
        }
        tape_free(t);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("variational gradient");
    TEST_CASE(suite, "gradient", structured_posterior, linear_model, recurrent_posterior,
              served_networks_match_their_definition, functions_match_the_c_library);
    return suite;
}
