/* A tick of a model's own filters beside a tick of the bootstrap particle filter, each through the
 * whole engine; or, if the model adapts, its tick beside one whose parameters are held.
 * Usage: bench_nonlinear MODEL.yaml GAP, with the gap between ticks in seconds. */
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/engine/tap.h"
#include "core/filterformer/filterformer.h"
#include "core/simulate/simulator.h"
#include "proto/model/load.h"
#include "proto/weights/weights.h"
#include "tests/bench/measure.h"

#define PARTICLES 1000
#define STREAMS 256
#define PARTICLE_STREAMS 8
#define ROUNDS 32                                 /* of one tick a stream, in a turn */
#define ALL_ROUNDS ((size_t)(TURNS + 1) * ROUNDS) /* the first turn warms up */

typedef struct {
    size_t count;
    filterd_engine *engine;
    filterd_stream *streams[STREAMS];
} side;

static void check(bool done, const char *problem)
{
    if (done)
        return;
    fprintf(stderr, "bench_nonlinear: %s\n", problem);
    exit(EXIT_FAILURE);
}

static side side_of(const filterd_model *model, size_t count)
{
    side s = {count, filterd_engine_new(model), {0}};
    for (size_t k = 0; k < count; k++)
        s.streams[k] = filterd_stream_new(model, NULL);
    return s;
}

static void side_free(side *s)
{
    for (size_t k = 0; k < s->count; k++)
        filterd_stream_free(s->streams[k]);
    filterd_engine_free(s->engine);
}

/* rounds x streams x fields */
static double *simulate(const filterd_model *model, int64_t gap)
{
    size_t fields = filterd_model_describe(model)->fields;
    double *values = memory_new(ALL_ROUNDS * STREAMS * fields, sizeof *values);
    double state[FILTERD_MAX_STATES];
    filterd_error error;
    for (size_t k = 0; k < STREAMS; k++) {
        simulator *sim = simulator_new(model, NULL, k, &error);
        check(sim, error.message);
        for (size_t i = 0; i < ALL_ROUNDS; i++)
            check(simulator_next(sim, (int64_t)i * gap, NULL, values + (i * STREAMS + k) * fields,
                                 state, &error),
                  error.message);
        simulator_free(sim);
    }
    return values;
}

/* The cost of a tick. */
static double run_turn(const side *s, size_t turn, int64_t gap, size_t fields, const double *values)
{
    filterd_tick ticks[STREAMS];
    double start = cpu_nanoseconds();
    for (size_t i = turn * ROUNDS; i < (turn + 1) * ROUNDS; i++) {
        for (size_t k = 0; k < s->count; k++)
            ticks[k] = (filterd_tick){s->streams[k], (int64_t)i * gap,
                                      values + (i * STREAMS + k) * fields};
        const filterd_estimate *last = filterd_engine_run(s->engine, ticks, s->count);
        check(last->status == FILTERD_ACCEPTED, last->cause);
    }
    return (cpu_nanoseconds() - start) / (double)(ROUNDS * s->count);
}

/* Training turns a network off where it adds nothing. It is timed as if it did add something. */
static filterd_model *load_with_network(const filterd_source *source)
{
    const filterd_bytes *file = &source->parts[FILTERD_PART_FILTERFORMER];
    filterd_source bare = {.parts[FILTERD_PART_YAML] = source->parts[FILTERD_PART_YAML]};
    filterd_error error;
    filterd_model *model = filterd_model_from_source(&bare, "model", NULL, &error);
    check(model, error.message);
    if (!file->data)
        return model;
    tensors *set = filterd_weights_decode(file->data, file->size, &error);
    check(set, error.message);
    double *kind =
        (double *)tensors_require(set, "guide.kind", TENSOR_F64, 1, (size_t[]){2}, &error);
    check(kind, error.message);
    kind[1] = 0;
    check(filterformer_attach(model, set, &error), error.message);
    tensors_free(set);
    return model;
}

int main(int argc, char **argv)
{
    check(argc == 3, "give MODEL.yaml and the gap between ticks, in seconds");
    filterd_error error;
    filterd_source source;
    check(filterd_source_read(argv[1], &source, &error), error.message);
    filterd_model *model = load_with_network(&source);
    const filterd_model_info *info = filterd_model_describe(model);
    filterd_model *plain = filterd_model_new(info->spec, NULL, &error);
    filterd_model *particles =
        filterd_model_new(info->spec, &(filterd_model_options){.particles = PARTICLES}, &error);
    check(plain && particles, error.message);

    int64_t gap = llround(strtod(argv[2], NULL) * 1e9);
    double *values = simulate(plain, gap), costs[3][TURNS + 1];
    side sides[] = {side_of(particles, PARTICLE_STREAMS), side_of(plain, STREAMS),
                    side_of(model, STREAMS)};
    if (info->adapted) {
        side_free(&sides[0]);
        sides[0] = side_of(plain, STREAMS);
        engine_hold_params(sides[0].engine, true);
    }
    size_t count = info->adapted ? 2 : info->layout.engine[FILTERD_FILTERFORMER].states ? 3 : 2;
    for (size_t turn = 0; turn <= TURNS; turn++)
        for (size_t i = 0; i < count; i++)
            costs[i][turn] = run_turn(&sides[i], turn, gap, info->fields, values);
    char *name = filterd_model_name(argv[1]);
    char target[32];
    snprintf(target, sizeof target, "at least 1/%zu", info->adapted + 1);
    if (info->adapted)
        report(name, "adapting", costs[1] + 1, "parameters held", costs[0] + 1, target);
    for (size_t i = 1; !info->adapted && i < count; i++)
        report(name, i == 1 ? "reference" : "with its Filterformer", costs[i] + 1,
               "1,000 particles", costs[0] + 1, "at least 10");

    for (size_t i = 0; i < COUNT_OF(sides); i++)
        side_free(&sides[i]);
    free(name);
    free(values);
    filterd_model_release(particles);
    filterd_model_release(plain);
    filterd_model_release(model);
    filterd_source_free(&source);
    return EXIT_SUCCESS;
}
