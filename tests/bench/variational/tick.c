/* The cost of a variational tick beside a default Filterformer's, through the engine, with three
 * states and three channels. Both train only briefly on Lorenz-63: their sizes set the cost. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/engine/engine.h"
#include "core/filterformer/train.h"
#include "core/variational/train.h"
#include "core/variational/weights.h"
#include "proto/model/load.h"
#include "proto/text/dataset.h"
#include "proto/weights/weights.h"
#include "tests/bench/measure.h"

#define RECORDING "tests/cases/lorenz/train.csv"
#define TICKS 16384 /* in a round, shared among the streams */

/* The linker sends the project's allocations here. */
static size_t allocations;
#define COUNTED(name, parameters, arguments)                                                       \
    void *real_##name parameters __asm__("__real_" #name);                                         \
    void *counted_##name parameters __asm__("__wrap_" #name);                                      \
    void *counted_##name parameters                                                                \
    {                                                                                              \
        allocations++;                                                                             \
        return real_##name arguments;                                                              \
    }
COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *block, size_t size), (block, size))
COUNTED(reallocarray, (void *block, size_t count, size_t size), (block, count, size))
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

static filterd_error error;

static void require(bool condition)
{
    if (!condition) {
        fprintf(stderr, "bench_variational: %s\n", error.message);
        exit(1);
    }
}

/* Takes the weights, which may be NULL. The model has no equations, so only they run. */
static filterd_model *load(filterd_part part, tensors *weights)
{
    filterd_source source = {0};
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML],
                         "format: 1\nfields: [u, v, w]\nstate: [x, y, z]\n");
    require(!weights || filterd_weights_encode(weights, &source.parts[part]));
    filterd_model *model = filterd_model_from_source(&source, "bench.yaml", NULL, &error);
    require(model);
    filterd_source_free(&source);
    tensors_free(weights);
    return model;
}

/* The readings stand in for its labels. */
static filterd_model *train_filterformer(const filterd_model *bare, const filterd_series *ticks)
{
    filterd_series labelled = *ticks;
    labelled.width = 6;
    labelled.values = memory_new(ticks->count, 6 * sizeof(double));
    for (size_t i = 0; i < 6 * ticks->count; i++)
        labelled.values[i] = ticks->values[i / 6 * 3 + i % 3];
    filterformer_training training = {
        .recordings = &labelled, .count = 1, .labels = true, .seed = 1, .steps = 200};
    tensors *weights = filterformer_train(bare, &training, &(filterformer_summary){0}, &error);
    require(weights);
    free(labelled.values);
    return load(FILTERD_PART_FILTERFORMER, weights);
}

static filterd_model *train_variational(const filterd_model *bare, const filterd_series *ticks)
{
    const filterd_model_info *info = filterd_model_describe(bare);
    variational_settings settings;
    require(variational_settings_read(info->spec, &settings, &error));
    settings.states = 3;
    settings.steps = 300;
    variational_recording recording = {.channels = 3};
    for (size_t t = 0; t < ticks->count; t++)
        variational_recording_add(&recording, 1, ticks->values + 3 * t);
    variational_outcome trained;
    require(variational_train(&recording, info->channel_names, &settings, 1, &trained, &error));
    require(trained.model->shape.hidden || filterd_fail(&error, 0, "it came out linear"));
    tensors *weights = variational_weights_new(trained.model, trained.linear, info);
    free(trained.model);
    free(trained.linear);
    variational_recording_free(&recording);
    return load(FILTERD_PART_VARIATIONAL, weights);
}

typedef struct {
    filterd_engine *engine;
    filterd_stream *streams[FILTERD_MAX_BATCH];
    double cost[TURNS];
    size_t allocations;
} contender;

/* Each batch has one tick for each of its streams. */
static void run_round(contender *who, size_t batch, size_t round, const filterd_series *ticks)
{
    size_t before = allocations, batches = TICKS / batch;
    double start = cpu_nanoseconds();
    for (size_t t = round * batches; t < (round + 1) * batches; t++) {
        filterd_tick all[FILTERD_MAX_BATCH];
        for (size_t s = 0; s < batch; s++)
            all[s] = (filterd_tick){who->streams[s], (int64_t)t * DURATION_SECOND,
                                    ticks->values + 3 * ((t + 50 * s) % ticks->count)};
        require(filterd_engine_run(who->engine, all, batch)->engines);
    }
    who->cost[round] = (cpu_nanoseconds() - start) / TICKS;
    who->allocations += allocations - before;
}

static void compare(filterd_model *const models[2], size_t batch, const filterd_series *ticks)
{
    contender pair[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        pair[i].engine = filterd_engine_new(models[i]);
        for (size_t s = 0; s < batch; s++)
            require((pair[i].streams[s] = filterd_stream_new(models[i], NULL)));
    }
    for (size_t round = 0; round < TURNS; round++)
        for (size_t i = 0; i < 2; i++)
            run_round(&pair[i], batch, round, ticks);
    char work[80];
    snprintf(work, sizeof work, "tick in a batch of %zu (%zu variational allocations)", batch,
             pair[0].allocations);
    report(work, "Filterformer", pair[1].cost, "variational", pair[0].cost, "at most 4");
    for (size_t i = 0; i < 2; i++) {
        for (size_t s = 0; s < batch; s++)
            filterd_stream_free(pair[i].streams[s]);
        filterd_engine_free(pair[i].engine);
    }
}

int main(void)
{
    filterd_model *bare = load(FILTERD_PART_YAML, NULL);
    filterd_wanted wanted = {0};
    filterd_wanted_add_fields(&wanted, filterd_model_describe(bare)->spec);
    filterd_dataset data;
    require(
        filterd_dataset_load(RECORDING, &(filterd_recording_options){0}, &wanted, &data, &error));

    filterd_model *models[] = {train_variational(bare, data.series),
                               train_filterformer(bare, data.series)};
    for (size_t batch = 1; batch <= FILTERD_MAX_BATCH; batch *= 16)
        compare(models, batch, data.series);
    filterd_model_release(models[0]);
    filterd_model_release(models[1]);
    filterd_model_release(bare);
    filterd_dataset_free(&data);
    return 0;
}
