#include "daemon/hub/batch.h"

#include "daemon/base/clock.h"

/* With threads a batch is longer, so that waking them costs little beside it. */
#define TICKS_PER_THREAD 1024

/* A batch also ends once it is expected to keep the threads busy this long, since the loop serves
 * nobody meanwhile. It still takes enough ticks to fill a vector of doubles. */
#define MOST_NS 2000000
#define FEWEST_TICKS 8

#define MOST_VALUES (1 << 21) /* doubles in a batch's estimates: 16 MB, however many threads */

/* Waking a thread and waiting for it takes some tens of microseconds. A shorter batch stays on the
 * caller's thread, so that threads never add to a quiet feed's latency. */
#define WORTH_SHARING_NS 100000

#define FIRST_GUESS_NS 10000 /* for a tick of a model that has not run yet */
#define DEAL 16              /* streams in a row that go to one shard: the widest vector's floats */

typedef struct batch_model {
    size_t fields, width; /* doubles in a tick, and in an estimate */
    int64_t tick_ns;      /* what a tick cost in the last tick_batch */
    size_t dealt;         /* streams in this tick_batch */
    batch_shard shards[];
} batch_model;

struct tick_batch {
    workers *workers;
    size_t threads;
    batch_entry *entries;
    size_t count, capacity;
    batch_shard **active; /* the shards that have ticks */
    size_t active_count;
    int64_t expected_ns, delivery_ns;
    size_t values;
    char *sources;    /* the text of the entries' ids: RPC_MAX_SOURCE for each */
    stream_id source; /* the last that was stored there */
};

tick_batch *batch_new(workers *threads)
{
    tick_batch *self = memory_new(1, sizeof *self);
    self->workers = threads;
    self->threads = workers_count(threads);
    self->capacity = self->threads > 1 ? self->threads * TICKS_PER_THREAD : FILTERD_MAX_BATCH;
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
    for (size_t i = 0; model->batch && i < self->threads; i++) {
        batch_shard *shard = &model->batch->shards[i];
        filterd_engine_free(shard->engine);
        free(shard->ticks);
        free(shard->values);
        free(shard->results);
        free(shard->result_values);
    }
    free(model->batch);
    model->batch = NULL;
}

static batch_model *share_of(const tick_batch *self, hub_model *model)
{
    if (!model->batch) {
        model->batch = memory_new(1, sizeof(batch_model) + self->threads * sizeof(batch_shard));
        model->batch->fields = model->info->fields;
        model->batch->width = model->info->layout.size;
        model->batch->tick_ns = FIRST_GUESS_NS;
    }
    return model->batch;
}

filterd_engine *batch_engine(tick_batch *self, hub_model *model)
{
    batch_shard *first = share_of(self, model)->shards;
    if (!first->engine)
        first->engine = filterd_engine_new(model->model);
    return first->engine;
}

void batch_set_delivery_cost(tick_batch *self, int64_t nanoseconds)
{
    self->delivery_ns = nanoseconds * (int64_t)self->threads; /* only one thread does that */
}

static batch_shard *choose_shard(const tick_batch *self, hub_model *model)
{
    batch_model *owner = share_of(self, model);
    if (self->threads == 1)
        return owner->shards;
    /* Costly ticks are worth sharing even when there are too few streams to fill the vectors. */
    size_t deal = owner->tick_ns * DEAL > WORTH_SHARING_NS ? 1 : DEAL;
    return &owner->shards[owner->dealt++ / deal % self->threads];
}

static bool resize(void *pointer, size_t count, size_t size)
{
    void **block = pointer;
    void *grown = reallocarray(*block, count ? count : 1, size);
    if (grown)
        *block = grown;
    return grown != NULL;
}

__attribute__((noinline)) static bool grow(batch_shard *shard, const hub_model *model)
{
    const batch_model *owner = shard->owner = model->batch;
    if (!shard->engine)
        shard->engine = filterd_engine_new(model->model);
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

/* Neighbouring ticks mostly have the same source, and then share one copy of it. */
static stream_id copy_id(tick_batch *self, const stream_id *id)
{
    if (!self->source.source || !stream_id_same_source(id, &self->source)) {
        char *copy = self->sources + self->count * RPC_MAX_SOURCE;
        if (id->source_size)
            memcpy(copy, id->source, id->source_size);
        self->source = (stream_id){.source = copy, .source_size = id->source_size};
    }
    return (stream_id){self->source.source, id->source_size, id->number};
}

batch_status batch_add(tick_batch *self, hub_stream *stream, const hub_tick *tick, int64_t t)
{
    const batch_entry *before = stream->queued;
    batch_shard *shard = before ? before->shard : choose_shard(self, stream->model);
    if (shard->count == shard->capacity && !grow(shard, stream->model))
        return BATCH_NO_MEMORY;
    size_t place = shard->count++, fields = shard->owner->fields;
    if (!place)
        self->active[self->active_count++] = shard;
    shard->ticks[place].stream = stream->named.state;
    shard->ticks[place].t = t;
    double *values = shard->values + place * fields;
    for (size_t i = 0; i < fields; i++)
        memcpy(values + i, (const char *)tick->values + i * sizeof *values, sizeof *values);

    batch_entry *entry = stream->queued = &self->entries[self->count];
    entry->stream = stream;
    entry->shard = shard;
    entry->sender = tick->sender;
    entry->tag = tick->tag;
    entry->newest = before && before->newest > t ? before->newest : t;
    entry->id.source = NULL;
    if (tick->id)
        entry->id = copy_id(self, tick->id);
    entry->place = (uint32_t)place;
    entry->confirm = tick->confirm;

    self->expected_ns += shard->owner->tick_ns;
    self->values += shard->owner->width;
    bool full = ++self->count == self->capacity || self->values > MOST_VALUES ||
                (self->expected_ns + self->delivery_ns * (int64_t)self->count >
                     MOST_NS * (int64_t)self->threads &&
                 self->count >= FEWEST_TICKS * self->threads);
    return full ? BATCH_FULL : BATCH_OPEN;
}

size_t batch_count(const tick_batch *self)
{
    return self->count;
}

static void run_shard(void *context, size_t index)
{
    batch_shard *shard = ((tick_batch *)context)->active[index];
    int64_t start = clock_steady();
    for (size_t first = 0; first < shard->count; first += FILTERD_MAX_BATCH) {
        size_t left = shard->count - first;
        filterd_engine_run_into(shard->engine, shard->ticks + first,
                                left < FILTERD_MAX_BATCH ? left : FILTERD_MAX_BATCH,
                                shard->results + first);
    }
    shard->spent = clock_steady() - start;
}

const batch_entry *batch_run(tick_batch *self, size_t *count)
{
    if (self->threads > 1 && self->active_count > 1 && self->expected_ns > WORTH_SHARING_NS)
        workers_run(self->workers, run_shard, self, self->active_count);
    else
        for (size_t i = 0; i < self->active_count; i++)
            run_shard(self, i);
    for (size_t i = 0; i < self->active_count; i++) {
        batch_shard *shard = self->active[i];
        shard->owner->tick_ns = shard->spent / (int64_t)shard->count;
        shard->count = shard->owner->dealt = 0;
    }
    *count = self->count;
    self->count = self->active_count = self->values = 0;
    self->expected_ns = 0;
    self->source.source = NULL;
    return self->entries;
}
