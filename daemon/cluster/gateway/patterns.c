#include "daemon/cluster/gateway/patterns.h"

#include "core/base/memory.h"
#include "daemon/cluster/gateway/router.h"
#include "proto/rpc/names.h"

#define REVIEW_MS 1000

/* Bytes of the list, which owners match against every stream. A longer one is sent as ">". */
#define MAX_LIST (LOG_BATCH_SIZE / 2)

typedef struct {
    uint64_t until; /* when it ends, unless it has a subscriber */
    bool subscribed, surveyed;
    UT_hash_handle hh;
    char text[];
} pattern;

struct patterns {
    cluster *node;
    pattern *all;
    filterd_bytes list;
    uint64_t serial, next_review;
    bool changed, withdrawn;
};

static pattern *pattern_of(patterns *self, const char *text)
{
    pattern *found;
    HASH_FIND_STR(self->all, text, found);
    if (!found) {
        found = memory_new(1, sizeof *found + strlen(text) + 1);
        memcpy(found->text, text, strlen(text) + 1);
        HASH_ADD_STR(self->all, text, found);
        self->changed = true;
    }
    return found;
}

void patterns_send(patterns *self, size_t partition)
{
    router_add(self->node->router, partition,
               &(wire_record){.kind = RECORD_PATTERNS, .blob = wire_reader(&self->list)});
}

static void announce(patterns *self)
{
    self->changed = false;
    self->list.size = 0;
    for (const pattern *at = self->all; at; at = at->hh.next)
        filterd_bytes_append(&self->list, at->text, strlen(at->text) + 1);
    if (self->list.size > MAX_LIST) {
        self->list.size = 0;
        filterd_bytes_append(&self->list, ">", sizeof ">");
    }
    wire_require(&self->list);
    patterns_send(self, ROUTER_ALL);
}

void patterns_watch(patterns *self, const char *text, bool survey)
{
    pattern *wanted = pattern_of(self, text);
    wanted->until = cluster_now(self->node) + CLUSTER_PATIENCE_MS + REVIEW_MS;
    if (self->changed)
        announce(self);
    if (survey && !wanted->surveyed)
        router_add(self->node->router, ROUTER_ALL,
                   &(wire_record){.kind = RECORD_SURVEY, .text = text});
    wanted->surveyed |= survey;
}

static void note_subscriber(void *context, const pubsub_subscriber *subscriber)
{
    pattern_of(context, subscriber->pattern)->subscribed = true;
}

static bool is_wanted(const patterns *self, const char *stream)
{
    for (const pattern *at = self->all; at; at = at->hh.next)
        if (names_match(at->text, stream))
            return true;
    return false;
}

/* No estimates come for them any more, so they would show old ones. */
static void drop_unwanted_mirrors(patterns *self)
{
    hub *front = self->node->host->hub;
    for (hub_model *model = hub_models(front); model; model = model->hh.next) {
        for (hub_stream *stream = hub_first(model), *next; stream; stream = next) {
            next = hub_next(stream);
            if (!is_wanted(self, stream->named.name))
                hub_remove(front, stream);
        }
    }
}

static void drop_ended(patterns *self, uint64_t now)
{
    bool dropped = false;
    pattern *at = self->all;
    HASH_CLEAR(hh, self->all);
    for (pattern *next; at; at = next) {
        next = at->hh.next;
        if (at->subscribed || now < at->until) {
            HASH_ADD_STR(self->all, text, at);
        } else {
            free(at);
            dropped = self->changed = true;
        }
    }
    if (dropped && !self->withdrawn)
        drop_unwanted_mirrors(self);
}

void patterns_turn(patterns *self)
{
    const pubsub *subscribers = hub_pubsub(self->node->host->hub);
    uint64_t now = cluster_now(self->node);
    if (self->withdrawn || (pubsub_serial(subscribers) == self->serial && now < self->next_review))
        return;
    self->serial = pubsub_serial(subscribers);
    self->next_review = now + REVIEW_MS;
    for (pattern *at = self->all; at; at = at->hh.next)
        at->subscribed = false;
    pubsub_each(subscribers, note_subscriber, self);
    drop_ended(self, now);
    if (self->changed)
        announce(self);
}

static void clear(patterns *self)
{
    self->withdrawn = true;
    for (pattern *at = self->all; at; at = at->hh.next)
        at->subscribed = false;
    drop_ended(self, UINT64_MAX);
}

void patterns_withdraw(patterns *self)
{
    clear(self);
    if (self->changed)
        announce(self);
}

patterns *patterns_new(cluster *node)
{
    patterns *self = memory_new(1, sizeof *self);
    self->node = node;
    return self;
}

void patterns_free(patterns *self)
{
    clear(self);
    filterd_bytes_free(&self->list);
    free(self);
}
