#include "daemon/cluster/interest.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/members.h"
#include "proto/rpc/names.h"

#define REVIEW_MS 1000

/* Of the list, which every owner matches against each of its streams. Past it all are asked for. */
#define MAX_LIST (WIRE_RECORD_SIZE / 2)

typedef struct {
    uint64_t until; /* without a subscriber */
    bool subscribed, surveyed;
    UT_hash_handle hh;
    char text[];
} pattern;

struct interest {
    cluster *owner;
    pattern *patterns;
    filterd_bytes list;
    uint64_t serial, next_review;
    bool changed, withdrawn;
};

static pattern *pattern_of(interest *self, const char *text)
{
    pattern *found;
    HASH_FIND_STR(self->patterns, text, found);
    if (!found) {
        found = memory_new(1, sizeof *found + strlen(text) + 1);
        memcpy(found->text, text, strlen(text) + 1);
        HASH_ADD_STR(self->patterns, text, found);
        self->changed = true;
    }
    return found;
}

void interest_repeat(interest *self, size_t partition)
{
    filterd_bytes *out = intake_record(self->owner->intake, partition);
    wire_put_byte(out, RECORD_WATCH);
    wire_put_blob(out, self->list.data, self->list.size);
}

static void announce(interest *self)
{
    self->changed = false;
    self->list.size = 0;
    for (const pattern *at = self->patterns; at; at = at->hh.next)
        filterd_bytes_append(&self->list, at->text, strlen(at->text) + 1);
    if (self->list.size > MAX_LIST) {
        self->list.size = 0;
        filterd_bytes_append(&self->list, ">", sizeof ">");
    }
    wire_require(&self->list);
    for (size_t i = 0; i < self->owner->shelf.partitions; i++)
        interest_repeat(self, i);
}

void interest_want(interest *self, const char *text)
{
    pattern_of(self, text)->until = bus_now(self->owner->bus) + CLUSTER_PATIENCE_MS + REVIEW_MS;
    if (self->changed)
        announce(self);
}

void interest_survey(interest *self, const char *text)
{
    interest_want(self, text);
    pattern *wanted = pattern_of(self, text);
    if (wanted->surveyed || members_format(self->owner->members) < WIRE_SEQUELS)
        return;
    wanted->surveyed = true;
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        filterd_bytes *out = intake_record(self->owner->intake, i);
        wire_put_byte(out, RECORD_SURVEY);
        wire_put_text(out, text);
    }
}

static void note_subscriber(void *context, const pubsub_subscriber *subscriber)
{
    pattern_of(context, subscriber->pattern)->subscribed = true;
}

static bool is_wanted(const interest *self, const char *stream)
{
    for (const pattern *at = self->patterns; at; at = at->hh.next)
        if (names_match(at->text, stream))
            return true;
    return false;
}

/* They would only go stale. */
static void drop_unwanted_mirrors(interest *self)
{
    hub *front = self->owner->host->hub;
    for (hub_model *model = hub_models(front); model; model = model->hh.next) {
        for (hub_stream *stream = hub_first(model), *next; stream; stream = next) {
            next = hub_next(stream);
            if (!is_wanted(self, stream->named.name))
                hub_remove(front, stream);
        }
    }
}

static void drop_ended(interest *self, uint64_t now)
{
    bool dropped = false;
    pattern *at = self->patterns;
    HASH_CLEAR(hh, self->patterns);
    for (pattern *next; at; at = next) {
        next = at->hh.next;
        if (at->subscribed || now < at->until) {
            HASH_ADD_STR(self->patterns, text, at);
        } else {
            free(at);
            dropped = self->changed = true;
        }
    }
    if (dropped && !self->withdrawn)
        drop_unwanted_mirrors(self);
}

void interest_turn(interest *self)
{
    const pubsub *subscribers = hub_pubsub(self->owner->host->hub);
    uint64_t now = bus_now(self->owner->bus);
    if (self->withdrawn || (pubsub_serial(subscribers) == self->serial && now < self->next_review))
        return;
    self->serial = pubsub_serial(subscribers);
    self->next_review = now + REVIEW_MS;
    for (pattern *at = self->patterns; at; at = at->hh.next)
        at->subscribed = false;
    pubsub_each(subscribers, note_subscriber, self);
    drop_ended(self, now);
    if (self->changed)
        announce(self);
}

static void clear(interest *self)
{
    self->withdrawn = true;
    for (pattern *at = self->patterns; at; at = at->hh.next)
        at->subscribed = false;
    drop_ended(self, UINT64_MAX);
}

void interest_withdraw(interest *self)
{
    clear(self);
    if (self->changed)
        announce(self);
}

interest *interest_new(cluster *owner)
{
    interest *self = memory_new(1, sizeof *self);
    self->owner = owner;
    return self;
}

void interest_free(interest *self)
{
    clear(self);
    filterd_bytes_free(&self->list);
    free(self);
}
