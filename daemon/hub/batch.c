#include "daemon/hub/batch.h"

#include <math.h>

#include "daemon/base/clock.h"

/* With threads a batch is longer, so that waking them costs little beside it. */
#define TICKS_PER_THREAD 2048

/* A thread may wake late, or share its core. With small shards the others then take more. */
#define SHARDS_PER_THREAD 8

/* A batch also ends once it is expected to keep the threads busy this long, since the loop serves
 * nobody meanwhile. It still takes enough ticks to fill a vector of doubles. */
#define MOST_NS 2000000
#define FEWEST_TICKS 8

/* Threads that lengthen a batch, which bounds its estimates to some 8 MB. */
#define MOST_COUNTED 32

/* Waking a thread and waiting for it takes some tens of microseconds. A shorter batch stays on the
 * caller's thread, so that threads never add to a quiet feed's latency. */
#define WORTH_SHARING_NS 100000

/* A large model's ticks can grow tenfold dearer from one batch to the next, as when their gaps stop
 * being regular. So for a batch's length each double of an estimate counts at least this much. */
#define LEAST_NS_A_VALUE 60

/* Ticks that would take a batch past this are put off. */
#define PACE_NS 4e6

/* Past so many subscriptions, each tick counts for those that its stream has. */
#define FEW_SUBSCRIPTIONS 32

/* The thread's CPU time costs a system call to read, so it counts only from this far into a batch.
 * Without it a thread that was merely descheduled would put its ticks off. */
#define CLOCKED_NS 500000

#define FIRST_GUESS_NS 10000 /* the least, for a tick of a model that has not run yet */
#define DEAL 16              /* streams in a row that go to one shard: the widest vector's floats */

typedef struct batch_model {
    const filterd_model *version;
    filterd_engine **engines; /* for each thread, made when it first needs one */
    size_t fields, width;     /* doubles in a tick, and in an estimate */
    int64_t tick_ns;          /* what a tick cost in the last batch */
    size_t dealing, dealt; /* the shard that gets new streams, and how many it has had in a row */
    batch_shard shards[];
} batch_model;

tick_batch *batch_new(workers *threads, pubsub *subscriptions)
{
    tick_batch *self = memory_new(1, sizeof *self);
    self->workers = threads;
    self->pubsub = subscriptions;
    self->threads = workers_count(threads);
    self->shards = self->threads > 1 ? self->threads * SHARDS_PER_THREAD : 1;
    self->capacity = self->threads > 1 ? self->threads * TICKS_PER_THREAD : FILTERD_MAX_BATCH;
    size_t counted = self->threads < MOST_COUNTED ? self->threads : MOST_COUNTED;
    self->most = MOST_NS * (int64_t)counted;
    self->fewest = self->usual_fewest = FEWEST_TICKS * counted;
    self->entries = memory_resize(NULL, self->capacity, sizeof *self->entries);
    self->active = memory_resize(NULL, self->capacity, sizeof(batch_shard *));
    self->sources = memory_resize(NULL, self->capacity, RPC_MAX_SOURCE);
    return self;
}

void batch_free(tick_batch *self)
{
    free(self->entries);
    free(self->active);
    free(self->sources);
    free(self);
}

void batch_forget_model(tick_batch *self, hub_model *model)
{
    if (!model->batch)
        return;
    for (size_t i = 0; i < self->threads; i++)
        filterd_engine_free(model->batch->engines[i]);
    for (size_t i = 0; i < self->shards; i++) {
        batch_shard *shard = &model->batch->shards[i];
        free(shard->ticks);
        free(shard->values);
        free(shard->results);
        free(shard->result_values);
    }
    free(model->batch->engines);
    free(model->batch);
    model->batch = NULL;
    model->only_shard = NULL;
}

static batch_model *share_of(const tick_batch *self, hub_model *model)
{
    if (!model->batch) {
        model->batch = memory_new(1, sizeof(batch_model) + self->shards * sizeof(batch_shard));
        model->batch->version = model->model;
        model->batch->engines = memory_new(self->threads, sizeof(filterd_engine *));
        model->batch->fields = model->info->fields;
        model->batch->width = model->info->layout.size;
        model->batch->tick_ns = (int64_t)fmax(FIRST_GUESS_NS, filterd_model_tick_ns(model->model));
    }
    return model->batch;
}

static filterd_engine *engine_of(batch_model *owner, size_t thread)
{
    if (!owner->engines[thread])
        owner->engines[thread] = filterd_engine_new(owner->version);
    return owner->engines[thread];
}

filterd_engine *batch_engine(tick_batch *self, hub_model *model)
{
    return engine_of(share_of(self, model), 0);
}

static bool has_time(void *context, double nanoseconds)
{
    static _Thread_local int64_t began, cpu_began;
    const tick_batch *self = context;
    int64_t spent = clock_steady() - self->began;
    if (spent > CLOCKED_NS) {
        int64_t cpu = clock_read(CLOCK_THREAD_CPUTIME_ID);
        cpu_began = began == self->began ? cpu_began : cpu;
        began = self->began;
        spent = CLOCKED_NS + cpu - cpu_began;
    }
    return (double)spent + nanoseconds < PACE_NS;
}

static filterd_engine *paced(tick_batch *self, filterd_engine *engine)
{
    filterd_engine_set_pace(engine, background_is_open(self->background) ? has_time : NULL, self);
    return engine;
}

filterd_engine *batch_paced_engine(tick_batch *self, hub_model *model)
{
    self->began = clock_steady();
    return paced(self, batch_engine(self, model));
}

void batch_set_delivery_cost(tick_batch *self, int64_t nanoseconds)
{
    self->delivery_ns = nanoseconds * (int64_t)self->threads; /* only one thread does that */
}

static batch_shard *choose_shard(const tick_batch *self, hub_model *model)
{
    batch_model *owner = share_of(self, model);
    /* Costly ticks are worth sharing even when there are too few streams to fill the vectors. */
    size_t deal = owner->tick_ns * DEAL > WORTH_SHARING_NS ? 1 : DEAL;
    if (owner->dealt++ >= deal) {
        owner->dealt = 1;
        owner->dealing = owner->dealing + 1 < self->shards ? owner->dealing + 1 : 0;
    }
    return &owner->shards[owner->dealing];
}

static bool resize(void *pointer, size_t count, size_t size)
{
    void **block = pointer;
    void *grown = reallocarray(*block, count ? count : 1, size);
    if (grown)
        *block = grown;
    return grown != NULL;
}

static bool grow(batch_shard *shard, const hub_model *model)
{
    const batch_model *owner = shard->owner = model->batch;
    size_t capacity = shard->capacity ? 2 * shard->capacity : DEAL;
    bool grown = resize(&shard->ticks, capacity, sizeof *shard->ticks) &&
                 resize(&shard->values, capacity * owner->fields, sizeof(double)) &&
                 resize(&shard->results, capacity, sizeof *shard->results) &&
                 resize(&shard->result_values, capacity * owner->width, sizeof(double));
    if (grown)
        shard->capacity = capacity;
    /* Even a failure may have moved some of the arrays. */
    for (size_t i = 0; i < shard->capacity; i++) {
        shard->ticks[i].values = shard->values + i * owner->fields;
        shard->results[i] = (filterd_estimate){.values = shard->result_values + i * owner->width};
    }
    return grown;
}

static int64_t weight_of(const hub_model *model)
{
    int64_t least = (int64_t)model->info->layout.size * LEAST_NS_A_VALUE;
    return model->batch && model->batch->tick_ns > least ? model->batch->tick_ns : least;
}

/* To one subscriber. */
static int64_t sending_ns(const hub_model *model)
{
    return 100 + 4 * (int64_t)model->info->layout.size;
}

batch_shard *batch_prepare(tick_batch *self, hub_stream *stream)
{
    hub_model *model = stream->model;
    batch_shard *shard = stream->queued ? stream->queued->shard : choose_shard(self, model);
    if (shard->count == shard->capacity && !grow(shard, model))
        return NULL;
    if (!shard->count) {
        self->active[self->active_count++] = shard;
        shard->weight = weight_of(model) + self->delivery_ns;
    }
    bool few = pubsub_count(self->pubsub) <= FEW_SUBSCRIPTIONS;
    model->only_shard = self->threads == 1 && few ? shard : NULL;
    self->sending += few ? 0 : (int64_t)pubsub_reach(self->pubsub, stream) * sending_ns(model);
    if (self->sending > MOST_NS) { /* the batch ends with this tick */
        self->load = self->most;
        self->fewest = 0;
    }
    return shard;
}

/* Neighbouring ticks mostly have the same source, and then share one copy of it. */
stream_id batch_copy_id(tick_batch *self, const stream_id *id)
{
    if (!self->source.source || !stream_id_same_source(id, &self->source)) {
        char *copy = self->sources + self->count * RPC_MAX_SOURCE;
        if (id->source_size)
            memcpy(copy, id->source, id->source_size);
        self->source = (stream_id){.source = copy, .source_size = id->source_size};
    }
    return (stream_id){self->source.source, id->source_size, id->number};
}

size_t batch_length(const tick_batch *self, const hub_model *model)
{
    int64_t each = weight_of(model);
    size_t run = each * FEWEST_TICKS < MOST_NS ? (size_t)(MOST_NS / each) : FEWEST_TICKS;
    size_t sent = 1 + MOST_NS / (1 + pubsub_count(self->pubsub) * (size_t)sending_ns(model));
    return sent < run ? sent : run;
}

static void run_shard(void *context, size_t index, size_t thread)
{
    batch_shard *shard = ((tick_batch *)context)->active[index];
    filterd_engine *engine = paced(context, engine_of(shard->owner, thread));
    int64_t start = clock_steady();
    for (size_t first = 0; first < shard->count; first += FILTERD_MAX_BATCH) {
        size_t left = shard->count - first;
        filterd_engine_run_into(engine, shard->ticks + first,
                                left < FILTERD_MAX_BATCH ? left : FILTERD_MAX_BATCH,
                                shard->results + first);
    }
    shard->spent = clock_steady() - start;
}

const batch_entry *batch_run(tick_batch *self, size_t *count)
{
    int64_t expected = 0;
    self->began = clock_steady();
    for (size_t i = 0; i < self->active_count; i++)
        expected += self->active[i]->owner->tick_ns * (int64_t)self->active[i]->count;
    if (self->threads > 1 && self->active_count > 1 && expected > WORTH_SHARING_NS)
        workers_run(self->workers, run_shard, self, self->active_count);
    else
        for (size_t i = 0; i < self->active_count; i++)
            run_shard(self, i, 0);
    for (size_t i = 0; i < self->active_count; i++) {
        batch_shard *shard = self->active[i];
        shard->owner->tick_ns = shard->spent / (int64_t)shard->count;
        shard->count = shard->owner->dealt = shard->owner->dealing = 0;
    }
    *count = self->count;
    self->count = self->active_count = 0;
    self->load = self->sending = 0;
    self->fewest = self->usual_fewest;
    self->source.source = NULL;
    return self->entries;
}
