/* The same ticks give the same bits, however they are batched, saved or ordered within `late`. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/work.h"
#include "core/reference/work.h"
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
static double *run_mixed(filterd_model *model, const lanes_kernel *kernel, size_t batch,
                         filterd_stream **streams)
{
    size_t size = model->info.layout.size, next[STREAMS] = {0}, done = 0;
    double *values = memory_new((size_t)STREAMS * TICKS * size, sizeof *values);
    if (filterd_model_describe(model)->exact)
        reference_use_kernel(model, kernel);
    filterd_engine *engine = filterd_engine_new(model);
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

static void check_kernel(filterd_model *model, const lanes_kernel *kernel, const double *plain)
{
    size_t count = (size_t)STREAMS * TICKS * model->info.layout.size;
    filterd_stream *alone[STREAMS], *together[STREAMS];
    double *one = run_mixed(model, kernel, 1, alone);
    double *many = run_mixed(model, kernel, FILTERD_MAX_BATCH, together);
    ck_assert_mem_eq(one, many, count * sizeof *one);
    for (size_t s = 0; s < STREAMS; s++)
        support_assert_same_state(alone[s], together[s]);
    /* Gradients are differences, which magnify the kernels' roundings. */
    support_assert_close(count, one, plain, filterd_model_describe(model)->adapted ? 1e-4 : 1e-7);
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
        double *plain = run_mixed(model, &lanes_single_portable, 1, streams);
        for (cpu_level level = CPU_PORTABLE; level <= cpu_best(); level++)
            check_kernel(model, lanes_kernel_for(&model->system, level), plain);
        check_kernel(model, &lanes_eight_wide, plain);
        free(plain);
        free_streams(streams);
        filterd_model_release(model);
    }
}
END_TEST

/* Its formulas fail for some inputs, which refuses a tick, and for some pasts, which restarts. */
static const char touchy[] =
    "{format: 1, fields: [y, r], observe: {y: y}, state: [x], prior: diffuse, same_time: drop,"
    " features: {slow: {ema: y, tau: 1}}, signal: {a1: -1, b1: sqrt(2 - y + slow)},"
    " samples: {H: 1, R: r + 0 * log(r + 1)}, late: 1s, history: 8, outputs: {gap: x - slow}}";

static void assert_same_result(const filterd_estimate *a, const filterd_estimate *b, size_t size)
{
    ck_assert_int_eq(a->status, b->status);
    if (a->status != FILTERD_ACCEPTED) {
        ck_assert_str_eq(a->cause, b->cause);
        return;
    }
    ck_assert_uint_eq(a->seq, b->seq);
    ck_assert_uint_eq(a->flags, b->flags);
    ck_assert_mem_eq(a->values, b->values, size * sizeof(double));
}

START_TEST(refusals_and_restarts_leave_their_neighbours_alone)
{
    enum {
        MANY = 2 * FILTER_BLOCK + 3,
        ROUNDS = 60
    };
    filterd_model *model = support_model(touchy);
    filterd_engine *shared = filterd_engine_new(model), *lone = filterd_engine_new(model);
    filterd_tick together[MANY], apart[MANY];
    double values[MANY][2];
    for (size_t s = 0; s < MANY; s++) {
        together[s] = (filterd_tick){filterd_stream_new(model, NULL), 0, values[s]};
        apart[s] = (filterd_tick){filterd_stream_new(model, NULL), 0, values[s]};
    }
    rng random = rng_new(5, 0);
    unsigned statuses = 0, flags = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t s = 0; s < MANY; s++) {
            const double odd[] = {NAN, INFINITY, -0.5, -2};
            const int64_t gaps[] = {0, -100000000, -3000000000};
            size_t value = rng_below(&random, 40), gap = rng_below(&random, 60);
            apart[s].t = together[s].t += gap < COUNT_OF(gaps) ? gaps[gap] : 700000000;
            values[s][0] = rng_below(&random, 10) ? 2 * rng_normal(&random) : NAN;
            values[s][1] = value < COUNT_OF(odd) ? odd[value] : 1;
        }
        const filterd_estimate *out = filterd_engine_run(shared, together, MANY);
        for (size_t s = 0; s < MANY; s++) {
            assert_same_result(&out[s], filterd_engine_run(lone, &apart[s], 1),
                               model->info.layout.size);
            support_assert_same_state(together[s].stream, apart[s].stream);
            statuses |= 1U << out[s].status;
            flags |= out[s].status == FILTERD_ACCEPTED ? out[s].flags : 0;
        }
    }
    ck_assert_uint_eq(statuses, (1U << FILTERD_REFUSED_MEMORY) - 1);
    ck_assert(flags & FILTERD_FLAG_RESET && flags & FILTERD_FLAG_LATE);
    for (size_t s = 0; s < MANY; s++) {
        filterd_stream_free(together[s].stream);
        filterd_stream_free(apart[s].stream);
    }
    filterd_engine_free(shared);
    filterd_engine_free(lone);
    filterd_model_release(model);
}
END_TEST

/* Writing an entry of F as a formula makes the same system go without a plan. */
/* The model's text has a gap for one entry of F. */
static void check_planned(const char *before, const char *after)
{
    double *values[2];
    size_t count = 0;
    for (size_t planned = 0; planned < 2; planned++) {
        char yaml[1024];
        snprintf(yaml, sizeof yaml, "%s%s%s", before, planned ? "-2" : "-2 + 0 * t", after);
        filterd_model *model = support_model(yaml);
        filterd_stream *streams[STREAMS];
        ck_assert_int_eq(model->system.planned, planned);
        values[planned] = run_mixed(model, lanes_kernel_for(&model->system, cpu_best()),
                                    FILTERD_MAX_BATCH, streams);
        count = (size_t)STREAMS * TICKS * model->info.layout.size;
        free_streams(streams);
        filterd_model_release(model);
    }
    support_assert_close(count, values[0], values[1], 1e-10);
    free(values[0]);
    free(values[1]);
}

START_TEST(a_planned_series_agrees_with_one_summed_at_each_tick)
{
    check_planned("{format: 1, fields: [y], state: [p, q], prior: {cov: {diag: [1, 1]}},"
                  " signal: {a0: [0.3, sin(y)], a1: [[-1, 4], [-4, ",
                  "]], b1: [[1], [cos(y)]], b2: [[-0.4], [0]]},"
                  " path: {A0: t / 9, A1: [[1, 2]], B2: 1 + tanh(y) / 2}}");
    /* Large enough for F's zeros to be skipped. */
    check_planned("{format: 1, fields: [y], state: [p, q, r, s, u], samples: {H: [1, 0, 1, 1, 0],"
                  " R: 1}, prior: {cov: {diag: [1, 1, 1, 1, 1]}}, signal: {a0: [0, 1, 0, 0, 2],"
                  " a1: [[0, 3, 0, 0, 0], [-3, 0, 0, 0, 0], [0, 0, 0, 0, 0], [1, 0, 0, -1, ",
                  "], [0, 0, 0, 0, -1]], b1: {diag: [1, 1, 2, 0, 1]}}}");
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
        ck_assert_mem_eq(ordered->data, shuffled->data, model->stream.last * sizeof(double));
        /* The latest estimates differ only where a late tick shows its own readings. */
        const filterd_engine_layout *at = &model->info.layout.engine[FILTERD_REFERENCE];
        size_t law = model->stream.last + at->mean;
        ck_assert_mem_eq(ordered->data + law, shuffled->data + law,
                         (at->innovation - at->mean) * sizeof(double));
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

static bool sometimes(void *random, double nanoseconds)
{
    (void)nanoseconds;
    return rng_below(random, 3) > 0;
}

/* Returns how many ticks were put off. */
static size_t check_paced(const filterd_model *model)
{
    enum {
        FEW = 3,
        RUN = 4,
        COUNT = 400,
        BEHIND = 150
    };
    filterd_engine *paced = filterd_engine_new(model), *other = filterd_engine_new(model),
                   *plain = filterd_engine_new(model);
    filterd_stream *ours[FEW], *theirs[FEW];
    for (size_t s = 0; s < FEW; s++) {
        ours[s] = filterd_stream_new(model, NULL);
        theirs[s] = filterd_stream_new(model, NULL);
    }
    support_row *rows = support_ticks(model, COUNT, 6);
    rng random = rng_new(6, 2);
    size_t put_off = 0;
    for (size_t first = 0; first < COUNT; first += RUN) {
        filterd_tick ticks[FEW * RUN], same[FEW * RUN];
        for (size_t i = 0; i < COUNT_OF(ticks); i++) {
            size_t at = first + i / FEW;
            bool late = at > BEHIND && !rng_below(&random, 60);
            const support_row *row = &rows[late ? at - rng_below(&random, BEHIND) : at];
            ticks[i] = (filterd_tick){ours[i % FEW], row->t, row->values};
            same[i] = (filterd_tick){theirs[i % FEW], row->t, row->values};
        }
        filterd_engine_set_pace(paced, sometimes, &random);
        const filterd_estimate *out = filterd_engine_run(paced, ticks, COUNT_OF(ticks));
        const filterd_estimate *expected = filterd_engine_run(plain, same, COUNT_OF(same));
        for (size_t i = 0; i < COUNT_OF(ticks); i++) {
            bool again = out[i].status == FILTERD_PUT_OFF;
            put_off += again;
            assert_same_result(again ? filterd_engine_run(other, &ticks[i], 1) : &out[i],
                               &expected[i], model->info.layout.size);
        }
    }
    for (size_t s = 0; s < FEW; s++) {
        support_assert_same_state(ours[s], theirs[s]);
        filterd_stream_free(ours[s]);
        filterd_stream_free(theirs[s]);
    }
    free(rows);
    filterd_engine_free(paced);
    filterd_engine_free(other);
    filterd_engine_free(plain);
    return put_off;
}

START_TEST(a_tick_that_is_put_off_changes_nothing)
{
    for (const char *const *yaml = support_models; *yaml; yaml++) {
        char text[2048];
        snprintf(text, sizeof text, "{late: 1000d, %s", *yaml + 1);
        filterd_model *model = support_model(text);
        ck_assert_msg(check_paced(model) > 0 || strstr(*yaml, "history"), "%s", *yaml);
        filterd_model_release(model);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("batches");
    TEST_CASE(suite, "bits", kernels_agree_and_batching_changes_no_bit,
              refusals_and_restarts_leave_their_neighbours_alone,
              a_planned_series_agrees_with_one_summed_at_each_tick,
              a_saved_stream_goes_on_bit_for_bit, ticks_shuffled_within_late_end_in_the_same_state,
              a_tick_that_is_put_off_changes_nothing);
    return suite;
}
