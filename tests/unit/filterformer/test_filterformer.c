/* The forward pass against the worked case, and the engine under batching, joining and abuse. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/engine.h"
#include "core/filterformer/filterformer.h"
#include "core/filterformer/train.h"
#include "core/filterformer/weights.h"
#include "proto/model/load.h"
#include "tests/unit/harness.h"

#define TICKS 600

static double number(const json_t *list, size_t i)
{
    return json_number_value(json_array_get(list, i));
}

static double entry(const json_t *matrix, size_t i, size_t j)
{
    return number(json_array_get(matrix, i), j);
}

/* The case has outputs x inputs. */
static void set_layer(ff_network *net, size_t index, const json_t *from, const char *matrix,
                      const char *bias)
{
    const ff_layer *layer = &net->layers[index];
    for (size_t j = 0; j < layer->out; j++)
        for (size_t k = 0; k < layer->in + layer->biased; k++)
            ff_network_layer(net, index)[k * layer->width + j] =
                (float)(k < layer->in ? entry(json_object_get(from, matrix), j, k)
                                      : number(json_object_get(from, bias), j));
}

static ff_encoder *case_encoder(const json_t *root)
{
    ff_encoder *e = ff_encoder_new(2, 0);
    e->horizon = true;
    e->span = json_number_value(json_object_get(root, "horizon"));
    e->times = 4;
    e->knots = 5;
    e->references = 3;
    for (size_t s = 0; s < 2; s++)
        e->signals[s] = (ff_signal){.index = s, .step = 1, .spread = 1};
    ff_encoder_plan(e);
    for (size_t j = 0; j < e->times; j++)
        e->query_times[j] = number(json_object_get(root, "query_times"), j);
    for (size_t j = 0; j < e->knots; j++) {
        e->knot_times[j] = number(json_object_get(root, "reference_times"), j);
        for (size_t i = 0; i < 2 * e->references; i++)
            e->paths[i * e->knots + j] = (float)entry(
                json_array_get(json_object_get(root, "reference_paths"), i / 2), j, i % 2);
    }
    return e;
}

static ff_weights *case_weights(const json_t *root)
{
    ff_shape shape = {.scores = 4,
                      .encoding = 5,
                      .hidden = {1, {6}},
                      .atoms = 4,
                      .states = 2,
                      .activation = NN_RELU};
    ff_weights *w = ff_weights_new(case_encoder(root), shape);
    const json_t *attention = json_object_get(root, "attention");
    set_layer(w->net, FF_B, attention, "B", "b");
    set_layer(w->net, FF_A, attention, "A", "a");
    set_layer(w->net, FF_U, attention, "U", NULL);
    set_layer(w->net, FF_V, attention, "V", NULL);
    set_layer(w->net, FF_C, attention, "C", NULL);
    for (size_t i = 0; i < 2; i++)
        set_layer(w->net, FF_MLP + i, json_array_get(json_object_get(root, "mlp"), i), "A", "b");
    for (size_t atom = 0; atom < 4; atom++)
        for (size_t j = 0; j < 4; j++) {
            ff_network_layer(w->net, FF_MEANS)[atom * NN_PANEL + j % 2] =
                (float)entry(json_object_get(root, "atom_means"), atom, j % 2);
            ff_network_layer(w->net, FF_FACTORS)[atom * NN_PANEL + j] = (float)entry(
                json_array_get(json_object_get(root, "atom_factors"), atom), j / 2, j % 2);
        }
    ff_network_refresh(w->net);
    return w;
}

static void expect(const json_t *expected, const char *name, const float *got)
{
    const json_t *list = json_object_get(expected, name);
    ck_assert_uint_gt(json_array_size(list), 0);
    for (size_t i = 0; i < json_array_size(list); i++)
        ck_assert_msg(fabs(got[i] - number(list, i)) < 1e-5, "%s[%zu] is %g, not %g", name, i,
                      got[i], number(list, i));
}

static void check_tick(const ff_network *net, float *row, const json_t *expected)
{
    ff_pass *pass = ff_pass_new(net, 1, false);
    expect(expected, "distances", row);
    ff_attend(net, pass, row, 1);
    expect(expected, "similarity", pass->similarity);
    expect(expected, "encoding", row + net->inputs_at);
    ff_transform(net, pass, row, 1);
    expect(expected, "logits", pass->mlp[1]);
    ff_decode(net, pass, row, 1);
    expect(expected, "weights", pass->mlp[1]);
    double mean[2];
    const float *lower = ff_gaussian(net, pass, 0, mean);
    for (size_t j = 0; j < 2; j++)
        ck_assert_double_eq_tol(mean[j], number(json_object_get(expected, "mean"), j), 1e-5);
    for (size_t j = 0; j < 4; j++)
        ck_assert_double_eq_tol(lower[j / 2 + j % 2],
                                entry(json_object_get(expected, "cov"), j / 2, j % 2), 1e-5);
    ff_pass_free(pass);
}

START_TEST(every_stage_matches_the_worked_case)
{
    json_t *root = json_load_file("tests/cases/filterformer-forward.json", 0, NULL);
    ff_weights *w = case_weights(root);
    const json_t *times = json_object_get(root, "tick_times"),
                 *values = json_object_get(root, "tick_values");
    void *state = memory_new(1, w->encoder->state_bytes);
    float *row = memory_new(w->net->stride, sizeof *row);
    ck_assert_uint_eq(json_array_size(times), 5);
    for (cpu_level level = CPU_PORTABLE; level <= CPU_AVX512 && level <= cpu_best(); level++)
        for (size_t i = 0; i < json_array_size(times); i++) {
            double y[] = {entry(values, i, 0), entry(values, i, 1)}, age = number(times, i);
            learned_view view = {.first = !i, .age = age, .y = y, .last = y};
            view.dt = i ? age - number(times, i - 1) : 0;
            w->net->kernels = CPU_SELECT(nn_kernels, level);
            ck_assert_uint_eq(ff_encoder_step(w->encoder, w->net, state, &view, row), 0);
            ff_encoder_finish(w->encoder, w->net, row, 1);
            check_tick(w->net, row, json_array_get(json_object_get(root, "expected"), i));
        }
    free(row);
    free(state);
    ff_weights_free(w);
    json_decref(root);
}
END_TEST

/* The settings are appended to the file. */
static filterd_model *trained(const char *path, const char *settings, bool rounded)
{
    filterd_error error;
    filterformer_summary summary;
    filterd_source source;
    ck_assert_msg(filterd_source_read(path, &source, &error), "%s", error.message);
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML], "%s", settings);
    filterd_model *model = filterd_model_from_source(&source, path, NULL, &error);
    filterd_source_free(&source);
    ck_assert_msg(model, "%s", error.message);
    filterformer_training training = {.steps = 2, .dt = 0.02};
    tensors *set = filterformer_train(model, &training, &summary, &error);
    ck_assert_msg(set, "%s", error.message);
    ck_assert_str_eq(set->items[set->count - 1].name, "rounding.centre");
    set->count -= !rounded;
    ck_assert_msg(filterformer_attach(model, set, &error), "%s", error.message);
    tensors_free(set);
    return model;
}

/* Three streams of two fields, with holes, equal times, long gaps and, if wild, huge values. */
static double *run_streams(const filterd_model *model, size_t batch, bool wild)
{
    size_t size = filterd_model_describe(model)->layout.size;
    filterd_engine *engine = filterd_engine_new(model);
    filterd_stream *streams[3];
    for (size_t i = 0; i < 3; i++)
        streams[i] = filterd_stream_new(model, NULL);
    rng random = rng_new(5, 0);
    filterd_tick ticks[TICKS];
    double values[TICKS][2], *out = memory_new(TICKS * size, sizeof(double));
    int64_t t = 0;
    for (size_t i = 0; i < TICKS; i++) {
        t += i % 7 ? (int64_t)(1e7 * rng_exponential(&random) * (i % 97 ? 1 : 1e6)) : 0;
        for (size_t f = 0; f < 2; f++)
            values[i][f] = i > 20 && rng_uniform(&random) < 0.2 ? NAN
                           : wild
                               ? rng_normal(&random) * pow(10, (double)rng_below(&random, 100) - 50)
                               : rng_normal(&random);
        ticks[i] = (filterd_tick){streams[rng_below(&random, 3)], t, values[i]};
    }
    for (size_t first = 0; first < TICKS; first += batch) {
        size_t count = TICKS - first < batch ? TICKS - first : batch;
        const filterd_estimate *results = filterd_engine_run(engine, ticks + first, count);
        for (size_t i = 0; i < count; i++) {
            ck_assert_int_eq(results[i].status, FILTERD_ACCEPTED);
            memcpy(out + (first + i) * size, results[i].values, size * sizeof(double));
        }
    }
    for (size_t i = 0; i < 3; i++)
        filterd_stream_free(streams[i]);
    filterd_engine_free(engine);
    return out;
}

static void check_batches(const char *guide, bool rounded)
{
    char settings[128];
    snprintf(settings, sizeof settings,
             "filterformer: {window: 0.2, hidden: [24, 24], examples: 1000, guide: %s}", guide);
    filterd_model *model = trained("tests/cases/two-paths/model.yaml", settings, rounded);
    const filterd_layout *layout = &filterd_model_describe(model)->layout;
    const filterd_engine_layout *at = &layout->engine[FILTERD_FILTERFORMER];
    const size_t batches[] = {2, 7, 49, FILTERD_MAX_BATCH};
    for (int wild = 0; wild < 2; wild++) {
        double *alone = run_streams(model, 1, wild);
        for (size_t i = 0; i < COUNT_OF(batches); i++) {
            double *together = run_streams(model, batches[i], wild);
            ck_assert_mem_eq(alone, together, TICKS * layout->size * sizeof(double));
            free(together);
        }
        for (const double *row = alone; row < alone + TICKS * layout->size; row += layout->size) {
            const double *mean = row + at->mean, *cov = row + at->cov;
            ck_assert(isfinite(mean[0] + mean[1] + cov[0] + cov[3]));
            ck_assert(cov[0] > 0 && cov[1] == cov[2] && cov[0] * cov[3] > cov[1] * cov[2]);
        }
        free(alone);
    }
    filterd_model_release(model);
}

START_TEST(batches_change_no_bit_and_the_covariance_is_always_valid)
{
    check_batches("no", true);
    check_batches("yes", false);
}
END_TEST

START_TEST(new_weights_warm_up_for_one_window)
{
    const char *path = "tests/cases/path-volatility/model.yaml"; /* its window is 4 s */
    filterd_model *bare = filterd_model_load(path, NULL), *model = trained(path, "", true);
    filterd_engine *before = filterd_engine_new(bare), *after = filterd_engine_new(model);
    filterd_stream *old = filterd_stream_new(bare, NULL);
    filterd_engine_run(before, &(filterd_tick){old, 0, (double[]){1}}, 1);
    filterd_stream *stream = filterd_stream_migrate(old, model, NULL);
    for (int64_t second = 1; second < 8; second++) {
        const filterd_estimate *e = filterd_engine_run(
            after, &(filterd_tick){stream, second * 1000000000, (double[]){1}}, 1);
        ck_assert(e->engines >> FILTERD_FILTERFORMER & 1);
        ck_assert_int_eq((e->flags & FILTERD_FLAG_WARMING) != 0, second < 5);
    }
    filterd_stream_free(old);
    filterd_stream_free(stream);
    filterd_engine_free(before);
    filterd_engine_free(after);
    filterd_model_release(bare);
    filterd_model_release(model);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("filterformer");
    TEST_CASE(suite, "filterformer", every_stage_matches_the_worked_case,
              batches_change_no_bit_and_the_covariance_is_always_valid,
              new_weights_warm_up_for_one_window);
    return suite;
}
