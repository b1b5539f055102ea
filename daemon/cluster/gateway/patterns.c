#include "daemon/cluster/gateway/patterns.h"

#include "core/base/memory.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/hub/patterns.h"

/* Subscriptions are looked over this often, and after a new one; but so many in a millisecond. */
#define REVIEW_MS 1000
#define REVIEWS_A_MS 100

/* A partition's list is sent whole at each change, so past either limit it becomes ">". */
#define MAX_LIST (LOG_BATCH_SIZE / 2) /* bytes */
#define MAX_WILDCARDS 256

#define PRUNE_STRIDE 16 /* mirrors between two looks at the clock */

typedef struct {
    pattern_entry entry;
    uint64_t until; /* when it ends, unless it has a subscriber */
    bool subscribed, surveyed;
    UT_hash_handle hh;
    char text[];
} pattern;

/* What one partition is told. */
typedef struct {
    filterd_bytes texts;
    size_t wildcards;
    bool changed, overfull;
} pattern_list;

struct patterns {
    cluster *node;
    pattern *all;
    pattern_node *index;
    uint64_t serial, reviewed;
    bool changed, withdrawn;
    hub_walk pruning; /* over the mirrors, once a pattern has ended */
    pattern_list lists[];
};

static void add_to_lists(patterns *self, const char *text)
{
    cluster_range range = cluster_partitions_of(self->node, text);
    for (pattern_list *to = self->lists + range.first; to < self->lists + range.end; to++) {
        if (to->overfull)
            continue;
        to->wildcards += strpbrk(text, "*>") != NULL;
        to->overfull = to->wildcards > MAX_WILDCARDS || to->texts.size + strlen(text) >= MAX_LIST;
        to->texts.size = to->overfull ? 0 : to->texts.size;
        const char *added = to->overfull ? ">" : text;
        memcpy(wire_add(&to->texts, strlen(added) + 1), added, strlen(added) + 1);
        self->changed = to->changed = true;
    }
}

static pattern *pattern_of(patterns *self, const char *text)
{
    pattern *found;
    HASH_FIND_STR(self->all, text, found);
    if (!found) {
        found = memory_new(1, sizeof *found + strlen(text) + 1);
        memcpy(found->text, text, strlen(text) + 1);
        HASH_ADD_STR(self->all, text, found);
        patterns_add(&self->index, text, &found->entry);
        add_to_lists(self, text);
    }
    return found;
}

void patterns_send(patterns *self, size_t partition)
{
    pattern_list *list = &self->lists[partition];
    list->changed = false;
    router_add(self->node->router, partition,
               &(wire_record){.kind = RECORD_PATTERNS, .blob = wire_reader(&list->texts)});
}

static void announce(patterns *self)
{
    for (size_t i = 0; self->changed && i < self->node->store.partitions; i++)
        if (self->lists[i].changed)
            patterns_send(self, i);
    self->changed = false;
}

void patterns_watch(patterns *self, const char *text, bool survey)
{
    pattern *wanted = pattern_of(self, text);
    wanted->until = cluster_now(self->node) + CLUSTER_PATIENCE_MS + REVIEW_MS;
    announce(self);
    cluster_range range = cluster_partitions_of(self->node, text);
    for (size_t i = range.first; survey && !wanted->surveyed && i < range.end; i++)
        router_add(self->node->router, i, &(wire_record){.kind = RECORD_SURVEY, .text = text});
    wanted->surveyed |= survey;
}

static void note_subscriber(void *context, const pubsub_subscriber *subscriber)
{
    pattern_of(context, subscriber->pattern)->subscribed = true;
}

static void note_match(void *wanted, pattern_entry *list)
{
    (void)list;
    *(bool *)wanted = true;
}

/* No estimates come for some mirrors any more, so they would show old ones. */
static bool prune(patterns *self, int64_t deadline)
{
    size_t count = 0;
    for (hub_stream *mirror; (mirror = hub_walk_next(&self->pruning));) {
        bool wanted = false;
        patterns_match(self->index, mirror->named.name, note_match, &wanted);
        if (!wanted)
            hub_remove(self->node->host->hub, mirror);
        if (++count % PRUNE_STRIDE == 0 && clock_steady() > deadline)
            return true;
    }
    return false;
}

/* Also readies the rest for the next review. */
static void drop_ended(patterns *self, uint64_t now)
{
    size_t before = HASH_COUNT(self->all);
    for (pattern *at = self->all, *next; at; at = next) {
        next = at->hh.next;
        if (at->subscribed || now < at->until) {
            at->subscribed = false;
            continue;
        }
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each is unlinked before it is freed
        HASH_DELETE(hh, self->all, at);
        patterns_remove(&self->index, at->text, &at->entry);
        free(at);
    }
    if (HASH_COUNT(self->all) == before) // NOLINT(clang-analyzer-unix.Malloc): likewise
        return;
    for (pattern_list *at = self->lists; at < self->lists + self->node->store.partitions; at++) {
        *at = (pattern_list){at->texts, .changed = at->texts.size > 0};
        at->texts.size = 0;
    }
    self->changed = true;
    for (const pattern *at = self->all; at; at = at->hh.next)
        add_to_lists(self, at->text);
    stream_walk_end(&self->pruning.streams);
    hub_walk_begin(self->node->host->hub, &self->pruning);
}

bool patterns_turn(patterns *self, int64_t deadline)
{
    const pubsub *subscribers = hub_pubsub(self->node->host->hub);
    uint64_t now = cluster_now(self->node);
    bool news = pubsub_serial(subscribers) != self->serial;
    if (!self->withdrawn &&
        now - self->reviewed >= (news ? pubsub_count(subscribers) / REVIEWS_A_MS : REVIEW_MS)) {
        self->serial = pubsub_serial(subscribers);
        self->reviewed = now;
        pubsub_each(subscribers, note_subscriber, self);
        drop_ended(self, now);
        announce(self);
    }
    return !self->withdrawn && prune(self, deadline);
}

void patterns_withdraw(patterns *self)
{
    self->withdrawn = true;
    drop_ended(self, UINT64_MAX);
    announce(self);
}

patterns *patterns_new(cluster *node)
{
    patterns *self = memory_new(1, sizeof *self + node->store.partitions * sizeof *self->lists);
    self->node = node;
    return self;
}

void patterns_free(patterns *self)
{
    drop_ended(self, UINT64_MAX);
    stream_walk_end(&self->pruning.streams);
    for (size_t i = 0; i < self->node->store.partitions; i++)
        filterd_bytes_free(&self->lists[i].texts);
    free(self);
}
