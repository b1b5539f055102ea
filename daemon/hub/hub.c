#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/hub/internal.h"

/* With threads, a batch is long enough for waking them to cost little beside it. */
#define TICKS_PER_THREAD 2048

/* A thread that ends a chunk then has a choice of lanes, so none falls behind the others. */
#define LANES_PER_THREAD 2

hub *hub_new(const config *settings, stats *counters, filterd_error *error)
{
    table_seed();
    hub *self = memory_new(1, sizeof *self);
    self->config = settings;
    self->stats = counters;
    self->feed = feed_new(counters);
    index_init(&self->streams);
    self->capacity =
        settings->threads > 1 ? settings->threads * TICKS_PER_THREAD : FILTERD_MAX_BATCH;
    self->lane_count = settings->threads > 1 ? settings->threads * LANES_PER_THREAD : 1;
    self->queue = memory_new(self->capacity, sizeof *self->queue);
    self->sources = memory_new(self->capacity, RPC_MAX_SOURCE);
    if (settings->threads > 1) {
        self->crew = crew_new(settings->threads, error);
        if (!self->crew) {
            hub_free(self);
            return NULL;
        }
    }
    return self;
}

void hub_free(hub *self)
{
    if (self->crew)
        crew_free(self->crew);
    models_free(self);
    index_free(&self->streams);
    feed_free(self->feed);
    filterd_bytes_free(&self->frame);
    free(self->queue);
    free(self->sources);
    free(self->failure);
    free(self);
}

feed *hub_feed(hub *self)
{
    return self->feed;
}

trails *hub_trails(hub *self)
{
    return &self->trails;
}

void hub_set_journal(hub *self, const hub_journal *journal)
{
    self->journal = journal ? *journal : (hub_journal){0};
}

void hub_set_router(hub *self, const hub_router *router)
{
    self->router = router ? *router : (hub_router){0};
}

void hub_forget_sender(hub *self, hub_sender *sender)
{
    hub_flush(self);
    if (self->router.forget)
        self->router.forget(self->router.context, sender);
}

void hub_set_clock(hub *self, int64_t now)
{
    self->clock = now;
}

void hub_set_failure(hub *self, const char *cause)
{
    char *copy = cause ? memory_strdup(cause) : NULL;
    free(self->failure);
    self->failure = copy;
}

const char *hub_failure(const hub *self)
{
    return self->failure;
}
