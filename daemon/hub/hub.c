#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/hub/internal.h"

static hub *create(workshop *shop, const config *settings, stats *counters)
{
    table_seed();
    hub *self = memory_new(1, sizeof *self);
    self->shop = shop;
    self->config = settings;
    self->stats = counters;
    self->feed = feed_new(counters);
    index_init(&self->streams);
    return self;
}

hub *hub_new(const config *settings, stats *counters, filterd_error *error)
{
    workshop *shop = workshop_new(settings->threads, error);
    return shop ? create(shop, settings, counters) : NULL;
}

hub *hub_new_beside(hub *other, const config *settings, stats *counters)
{
    other->shop->users++;
    return create(other->shop, settings, counters);
}

void hub_free(hub *self)
{
    models_free(self);
    workshop_release(self->shop);
    index_free(&self->streams);
    feed_free(self->feed);
    filterd_bytes_free(&self->frame);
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
