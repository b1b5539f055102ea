/* The whole engine call beside Eigen, and an old stream beside a young one. The two sides of a
 * ratio take turns, so that they meet the same machine. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/engine.h"
#include "core/simulate/simulator.h"
#include "proto/model/load.h"
#include "tests/bench/measure.h"
#include "tests/bench/reference/eigen.h"

enum {
    STREAMS = 1000,
    ROUNDS = 100, /* of one tick a stream, in a turn */
    OLD_AGE = 10000000,
    LOOP = 100 * FILTERD_MAX_BATCH /* simulated ticks that a lone stream goes round */
};

#define MEAN_GAP 0.1

/* Motion in the plane with drag, so that the transition's series does not end by itself. */
static const char tracker[] =
    "{format: 1, fields: [e, n], state: [x, y, u, v], prior: {cov: {diag: [1, 1, 1, 1]}},"
    " signal: {a1: [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, -0.3, 0.1], [0, 0, -0.1, -0.3]],"
    " b1: {diag: [0.1, 0.1, 0.5, 0.5]}},"
    " samples: {H: [[1, 0, 0, 0], [0, 1, 0, 0]], R: {diag: [1, 2]}}}";
static const double F[] = {0, 0, 1, 0, 0, 0, 0, 1, 0, 0, -0.3, 0.1, 0, 0, -0.1, -0.3};
static const double G[] = {0.1, 0, 0, 0, 0, 0.1, 0, 0, 0, 0, 0.5, 0, 0, 0, 0, 0.5};
static const double H[] = {1, 0, 0, 0, 0, 1, 0, 0}, R[] = {1, 0, 0, 2};

static void fail(const char *message)
{
    fprintf(stderr, "bench_reference: %s\n", message);
    exit(EXIT_FAILURE);
}

/* Returns the last tick's estimate. */
static const filterd_estimate *run_all(filterd_engine *engine, const filterd_tick *ticks,
                                       size_t count)
{
    const filterd_estimate *last = NULL;
    for (size_t i = 0; i < count; i += FILTERD_MAX_BATCH) {
        size_t batch = count - i < FILTERD_MAX_BATCH ? count - i : FILTERD_MAX_BATCH;
        last = filterd_engine_run(engine, ticks + i, batch) + batch - 1;
    }
    return last;
}

static void beside_eigen(const filterd_model *model, bool regular)
{
    static filterd_tick ticks[STREAMS];
    static double y[2 * STREAMS], dt[STREAMS];
    filterd_engine *engine = filterd_engine_new(model);
    eigen_bank *bank = eigen_new(STREAMS, F, G, H, R);
    size_t loglik = filterd_model_describe(model)->layout.engine[FILTERD_REFERENCE].loglik;
    for (size_t s = 0; s < STREAMS; s++)
        ticks[s] = (filterd_tick){filterd_stream_new(model, NULL), 0, y + 2 * s};
    run_all(engine, ticks, STREAMS);
    eigen_round(bank, NULL, 0, y);

    double ours[TURNS] = {0}, theirs[TURNS] = {0};
    rng random = rng_new(1, 0);
    for (size_t round = 0; round < (size_t)TURNS * ROUNDS; round++) {
        for (size_t s = 0; s < STREAMS; s++) {
            int64_t gap = llround(1e9 * MEAN_GAP * (regular ? 1 : rng_exponential(&random)));
            ticks[s].t += gap;
            dt[s] = (double)gap / 1e9;
            y[2 * s] = rng_normal(&random);
            y[2 * s + 1] = rng_normal(&random);
        }
        double start = cpu_nanoseconds();
        const filterd_estimate *last = run_all(engine, ticks, STREAMS);
        double middle = cpu_nanoseconds();
        eigen_round(bank, regular ? NULL : dt, MEAN_GAP, y);
        theirs[round / ROUNDS] += (cpu_nanoseconds() - middle) / (ROUNDS * STREAMS);
        ours[round / ROUNDS] += (middle - start) / (ROUNDS * STREAMS);
        if (!(fabs(last->values[loglik] - eigen_loglik(bank, STREAMS - 1)) < 1e-9))
            fail("the two filters disagree");
    }
    report(regular ? "Reference 4x2, regular gaps" : "Reference 4x2, irregular gaps", "filterd",
           ours, "Eigen", theirs, regular ? "none" : "10 or more");
    for (size_t s = 0; s < STREAMS; s++)
        filterd_stream_free(ticks[s].stream);
    eigen_free(bank);
    filterd_engine_free(engine);
}

/* Feeds the stream the loop of ticks once more, and returns the cost of one. */
static double go_round(filterd_engine *engine, filterd_stream *stream, filterd_tick *loop)
{
    int64_t shift = filterd_stream_seq(stream) ? filterd_stream_time(stream) - loop[0].t : 0;
    for (size_t i = 0; i < LOOP; i++) {
        loop[i].stream = stream;
        loop[i].t += shift;
    }
    double start = cpu_nanoseconds();
    if (run_all(engine, loop, LOOP)->status != FILTERD_ACCEPTED)
        fail("a tick was refused");
    return (cpu_nanoseconds() - start) / LOOP;
}

static void old_beside_young(const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    filterd_tick *loop = memory_new(LOOP, sizeof *loop);
    double *values = memory_new(LOOP, info->fields * sizeof *values), state[FILTERD_MAX_STATES];
    filterd_error error;
    simulator *sim = simulator_new(model, NULL, 1, &error);
    rng random = rng_new(1, 1);
    for (size_t i = 0; i < LOOP; i++) {
        loop[i].t = (i ? loop[i - 1].t : 0) + llround(1e9 * MEAN_GAP * rng_exponential(&random));
        loop[i].values = values + i * info->fields;
        if (!sim || !simulator_next(sim, loop[i].t, NULL, values + i * info->fields, state, &error))
            fail(error.message);
    }
    filterd_engine *engine = filterd_engine_new(model);
    filterd_stream *old = filterd_stream_new(model, NULL);
    while (filterd_stream_seq(old) < OLD_AGE)
        go_round(engine, old, loop);

    double young_cost[TURNS], old_cost[TURNS];
    for (size_t turn = 0; turn < TURNS; turn++) {
        filterd_stream *young = filterd_stream_new(model, NULL);
        young_cost[turn] = go_round(engine, young, loop);
        old_cost[turn] = go_round(engine, old, loop);
        filterd_stream_free(young);
    }
    report("A stream's ten-millionth tick, examples/market", "young", young_cost, "old", old_cost,
           "1.1 or less");
    filterd_stream_free(old);
    filterd_engine_free(engine);
    simulator_free(sim);
    free(values);
    free(loop);
}

/* With any argument, only the rows beside Eigen. */
int main(int argc, char **argv)
{
    (void)argv;
    filterd_source source = {0};
    filterd_error error;
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML], "%s", tracker);
    filterd_model *model = filterd_model_from_source(&source, "tracker.yaml", NULL, &error);
    filterd_source_free(&source);
    if (!model)
        fail(error.message);
    beside_eigen(model, false);
    beside_eigen(model, true);
    filterd_model_release(model);
    if (argc > 1)
        return EXIT_SUCCESS;

    if (!(model = filterd_model_load("examples/market.yaml", &error)))
        fail(error.message);
    old_beside_young(model);
    filterd_model_release(model);
    return EXIT_SUCCESS;
}
