/* The same ticks give the same bits, however they are batched, saved or ordered within `late`. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/work.h"
#include "tests/unit/engine/support.h"
#include "tests/unit/harness.h"

enum {
    STREAMS = 11,
    TICKS = 150
};

/* The AVX-512 kernel's source and width, compiled for whatever runs the tests. */
extern const lanes_kernel lanes_eight_wide;

/* Runs the streams' ticks interleaved at random, in batches of up to `batch`; returns every value.
 */
static double *run_mixed(const filterd_model *model, const lanes_kernel *kernel, size_t batch,
                         filterd_stream **streams)
{
    size_t size = model->info.layout.size, next[STREAMS] = {0}, done = 0;
    double *values = memory_new((size_t)STREAMS * TICKS * size, sizeof *values);
    filterd_engine *engine = engine_new_with(model, kernel);
    support_row *rows[STREAMS];
    for (size_t s = 0; s < STREAMS; s++) {
        rows[s] = support_ticks(model, TICKS, s);
        streams[s] = filterd_stream_new(model, NULL);
    }
    rng random = rng_new(batch, 2);
    while (done < (size_t)STREAMS * TICKS) {
        filterd_tick ticks[FILTERD_MAX_BATCH];
        size_t places[FILTERD_MAX_BATCH], count = 0;
        for (size_t tries = 1 + rng_below(&random, batch); tries > 0; tries--) {
            size_t s = rng_below(&random, STREAMS), i = next[s];
            if (i == TICKS)
                continue;
            places[count] = s * TICKS + next[s]++;
            ticks[count++] = (filterd_tick){streams[s], rows[s][i].t, rows[s][i].values};
        }
        const filterd_estimate *out = filterd_engine_run(engine, ticks, count);
        for (size_t i = 0; i < count; i++, done++) {
            ck_assert_msg(out[i].status == FILTERD_ACCEPTED, "%s", out[i].cause);
            memcpy(values + places[i] * size, out[i].values, size * sizeof *values);
        }
    }
    for (size_t s = 0; s < STREAMS; s++)
        free(rows[s]);
    filterd_engine_free(engine);
    return values;
}

static void free_streams(filterd_stream **streams)
{
    for (size_t s = 0; s < STREAMS; s++)
        filterd_stream_free(streams[s]);
}

static void check_kernel(const filterd_model *model, const lanes_kernel *kernel,
                         const double *plain)
{
    size_t count = (size_t)STREAMS * TICKS * model->info.layout.size;
    filterd_stream *alone[STREAMS], *together[STREAMS];
    double *one = run_mixed(model, kernel, 1, alone);
    double *many = run_mixed(model, kernel, FILTERD_MAX_BATCH, together);
    ck_assert_mem_eq(one, many, count * sizeof *one);
    for (size_t s = 0; s < STREAMS; s++)
        support_assert_same_state(alone[s], together[s]);
    support_assert_close(count, one, plain, 1e-7);
    free(one);
    free(many);
    free_streams(alone);
    free_streams(together);
}

START_TEST(kernels_agree_and_batching_changes_no_bit)
{
    for (const char *const *yaml = support_models; *yaml; yaml++) {
        filterd_model *model = support_model(*yaml);
        filterd_stream *streams[STREAMS];
        double *plain = run_mixed(model, &lanes_portable_single, 1, streams);
        for (cpu_level level = CPU_PORTABLE; level <= cpu_best(); level++)
            check_kernel(model, lanes_kernel_for(&model->system, level), plain);
        check_kernel(model, &lanes_eight_wide, plain);
        free(plain);
        free_streams(streams);
        filterd_model_release(model);
    }
}
END_TEST

static filterd_stream *through_bytes(filterd_stream *stream)
{
    filterd_bytes saved = {0};
    filterd_error error = {0};
    filterd_stream_save(stream, &saved);
    ck_assert_ptr_null(filterd_stream_load(stream->model, saved.data, saved.size - 1, &error));
    filterd_stream *loaded = filterd_stream_load(stream->model, saved.data, saved.size, &error);
    ck_assert_msg(loaded, "%s", error.message);
    filterd_bytes_free(&saved);
    filterd_stream_free(stream);
    return loaded;
}

START_TEST(a_saved_stream_goes_on_bit_for_bit)
{
    for (const char *const *yaml = support_models; *yaml; yaml++) {
        filterd_model *model = support_model(*yaml);
        filterd_engine *engine = filterd_engine_new(model);
        filterd_stream *kept = filterd_stream_new(model, NULL),
                       *moved = filterd_stream_new(model, NULL);
        support_row *rows = support_ticks(model, TICKS, 3);
        for (size_t i = 0; i < TICKS; i++) {
            moved = through_bytes(moved);
            filterd_tick ticks[] = {{kept, rows[i].t, rows[i].values},
                                    {moved, rows[i].t, rows[i].values}};
            filterd_engine_run(engine, ticks, 2);
            support_assert_same_state(kept, moved);
        }
        free(rows);
        filterd_stream_free(kept);
        filterd_stream_free(moved);
        filterd_engine_free(engine);
        filterd_model_release(model);
    }
}
END_TEST

static void check_shuffled(const filterd_model *model)
{
    enum {
        COUNT = 1200,
        BLOCK = 12
    };
    filterd_engine *engine = filterd_engine_new(model);
    filterd_stream *ordered = filterd_stream_new(model, NULL),
                   *shuffled = filterd_stream_new(model, NULL);
    support_row *rows = support_ticks(model, COUNT, 4);
    rng random = rng_new(4, 2);
    for (size_t first = 0; first < COUNT; first += BLOCK) {
        filterd_tick ticks[BLOCK];
        for (size_t k = 0; k < BLOCK;
             k++) /* no equal times: those count in their order of arrival */
            ticks[k] = (filterd_tick){ordered, rows[first + k].t + (int64_t)(first + k) * 1000,
                                      rows[first + k].values};
        filterd_engine_run(engine, ticks, BLOCK);
        for (size_t k = 0; k < BLOCK; k++) {
            size_t other = rng_below(&random, k + 1);
            filterd_tick tick = ticks[k];
            tick.stream = shuffled;
            ticks[k] = ticks[other];
            ticks[other] = tick;
        }
        const filterd_estimate *out = filterd_engine_run(engine, ticks, BLOCK);
        for (size_t k = 0; k < BLOCK; k++) {
            ck_assert_msg(out[k].status == FILTERD_ACCEPTED, "%s", out[k].cause);
            ck_assert_uint_eq(out[k].seq, first + k + 1);
        }
        ck_assert_mem_eq(&ordered->head, &shuffled->head, sizeof ordered->head);
        ck_assert_mem_eq(ordered->data, shuffled->data, model->stream.size * sizeof(double));
        shuffled = through_bytes(shuffled);
    }
    ck_assert_uint_le(history_count(shuffled), 2 * model->info.history + 64);
    free(rows);
    filterd_stream_free(ordered);
    filterd_stream_free(shuffled);
    filterd_engine_free(engine);
}

START_TEST(ticks_shuffled_within_late_end_in_the_same_state)
{
    for (const char *const *yaml = support_models; *yaml; yaml++) {
        char text[2048];
        snprintf(text, sizeof text, "{late: 5s, %s%s",
                 strstr(*yaml, "history") ? "" : "history: 200, ", *yaml + 1);
        filterd_model *model = support_model(text);
        check_shuffled(model);
        filterd_model_release(model);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("batches");
    TEST_CASE(suite, "bits", kernels_agree_and_batching_changes_no_bit,
              a_saved_stream_goes_on_bit_for_bit, ticks_shuffled_within_late_end_in_the_same_state);
    return suite;
}
