#include "daemon/hub/workshop.h"

#include <utlist.h>

/* With threads, a batch is long enough for waking them to cost little beside it. */
#define TICKS_PER_THREAD 2048

/* A thread that ends a chunk then has a choice of lanes, so none falls behind the others. */
#define LANES_PER_THREAD 2

workshop *workshop_new(size_t threads, filterd_error *error)
{
    crew *workers = threads > 1 ? crew_new(threads, error) : NULL;
    if (threads > 1 && !workers)
        return NULL;
    workshop *self = memory_new(1, sizeof *self);
    *self = (workshop){.users = 1,
                       .threads = threads,
                       .capacity = workers ? threads * TICKS_PER_THREAD : FILTERD_MAX_BATCH,
                       .lane_count = workers ? threads * LANES_PER_THREAD : 1,
                       .crew = workers};
    self->queue = memory_new(self->capacity, sizeof *self->queue);
    self->sources = memory_new(self->capacity, RPC_MAX_SOURCE);
    return self;
}

void workshop_release(workshop *self)
{
    if (--self->users)
        return;
    if (self->crew)
        crew_free(self->crew);
    free(self->queue);
    free(self->sources);
    free(self);
}

hub_bench *workshop_take_bench(workshop *self, const filterd_model *version)
{
    hub_bench *bench;
    LL_SEARCH_SCALAR(self->benches, bench, version, version);
    if (!bench) {
        bench = memory_new(1, sizeof *bench + self->lane_count * sizeof(hub_lane));
        bench->version = version;
        bench->engines = memory_new(self->threads, sizeof(filterd_engine *));
        const filterd_model_info *info = filterd_model_describe(version);
        for (size_t i = 0; i < self->lane_count; i++)
            bench->lanes[i] = (hub_lane){
                .engines = bench->engines, .fields = info->fields, .width = info->layout.size};
        LL_PREPEND(self->benches, bench);
    }
    bench->users++;
    return bench;
}

void workshop_leave_bench(workshop *self, hub_bench *bench)
{
    if (--bench->users)
        return;
    for (size_t i = 0; i < self->lane_count; i++)
        lane_free(&bench->lanes[i]);
    for (size_t i = 0; i < self->threads; i++)
        filterd_engine_free(bench->engines[i]);
    LL_DELETE(self->benches, bench);
    free(bench->engines);
    free(bench);
}

void workshop_make_engines(hub_bench *bench, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!bench->engines[i])
            bench->engines[i] = filterd_engine_new(bench->version);
}
