/* The engines' part of the load of `filterctl bench --level 0`, with no daemon around it.
 *
 *     engine_alone MODEL.yaml STREAMS SECONDS
 *
 * Two of these at once show what the machine's second core is worth to that work. */
#include <stdio.h>
#include <stdlib.h>

#include "clients/lib/transport.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/engine.h"
#include "proto/model/load.h"

enum {
    DRAWS = 65521, /* random numbers, reused; a prime, so that streams do not fall in step */
};
#define MEAN_GAP 20e6 /* nanoseconds */
#define WALK_STEP 0.04
#define WALK_MEMORY 0.9999

typedef struct {
    filterd_stream *state;
    int64_t t;
    double value;
} walk;

typedef struct {
    filterd_engine *engine;
    walk *walks;
    size_t streams, next, draw;
    int64_t gaps[DRAWS];
    double steps[DRAWS];
} load;

static void run_batch(load *self)
{
    filterd_tick ticks[FILTERD_MAX_BATCH];
    double values[FILTERD_MAX_BATCH];
    for (size_t i = 0; i < FILTERD_MAX_BATCH; i++) {
        walk *stream = &self->walks[self->next];
        stream->t += self->gaps[self->draw];
        stream->value = values[i] = WALK_MEMORY * stream->value + self->steps[self->draw];
        ticks[i] = (filterd_tick){stream->state, stream->t, &values[i]};
        self->next = self->next + 1 < self->streams ? self->next + 1 : 0;
        self->draw = self->draw + 1 < DRAWS ? self->draw + 1 : 0;
    }
    if (filterd_engine_run(self->engine, ticks, FILTERD_MAX_BATCH)->status != FILTERD_ACCEPTED)
        abort();
}

/* Returns ticks a second. */
static double run_for(load *self, double seconds)
{
    int64_t start = transport_now();
    double ticks = 0, elapsed = 0;
    while (elapsed <= seconds) {
        run_batch(self);
        ticks += FILTERD_MAX_BATCH;
        elapsed = (double)(transport_now() - start) / DURATION_SECOND;
    }
    return ticks / elapsed;
}

int main(int argc, char **argv)
{
    static load self;
    filterd_error error = {.message = "it needs a model of one field, streams and seconds"};
    filterd_model *model = argc == 4 ? filterd_model_load(argv[1], &error) : NULL;
    self.streams = model ? strtoul(argv[2], NULL, 10) : 0;
    if (!self.streams || filterd_model_describe(model)->fields != 1) {
        fprintf(stderr, "engine_alone: %s\n", error.message);
        return 2;
    }
    rng random = rng_new(1, 0);
    for (size_t i = 0; i < DRAWS; i++) {
        self.gaps[i] = 1 + (int64_t)(rng_exponential(&random) * MEAN_GAP);
        self.steps[i] = WALK_STEP * rng_normal(&random);
    }
    self.engine = filterd_engine_new(model);
    self.walks = memory_new(self.streams, sizeof *self.walks);
    for (size_t i = 0; i < self.streams; i++)
        if (!(self.walks[i].state = filterd_stream_new(model, NULL)))
            abort();

    double seconds = strtod(argv[3], NULL);
    run_for(&self, seconds); /* to fill the streams' windows */
    printf("{\"per_second\": %.0f}\n", run_for(&self, seconds));
    return 0;
}
