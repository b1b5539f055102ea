#include "daemon/outputs/events/topic.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "proto/rpc/json.h"
#include "proto/text/json.h"

#define KEEP_BYTES ((size_t)512 * 1024) /* for resuming: a minute of a dashboard's pubsub */
#define READ_BYTES 65536
#define FLAGGED_PER_SECOND 50 /* so that a burst of outliers cannot undo `every` */

static uint64_t *ends(const topic *self)
{
    return (uint64_t *)self->ends.data;
}

static size_t offset_of(const topic *self, uint64_t number)
{
    return number > self->first ? ends(self)[number - self->first - 1] : 0;
}

size_t topic_backlog(const topic *self, uint64_t number)
{
    return self->text.size - offset_of(self, number);
}

void topic_put_id(const topic *self, uint64_t number, filterd_bytes *out)
{
    filterd_bytes_printf(out, "id: %016" PRIx64 "-%" PRIu64 "\n", self->name, number);
}

/* Nothing is encoded for readers who are all far behind, or gone. */
static bool has_room(const topic *self)
{
    const config *settings = self->host->config;
    bool spare = self->readers > 0 && self->host->stats.queued_bytes < settings->max_queue_total;
    size_t limit = spare || settings->max_queue < KEEP_BYTES ? settings->max_queue : KEEP_BYTES;
    return topic_backlog(self, self->taken) < limit;
}

static void begin_event(topic *self, const char *type)
{
    topic_put_id(self, self->end, &self->text);
    if (type)
        filterd_bytes_printf(&self->text, "event: %s\n", type);
    filterd_json_raw(&self->text, "data: ");
}

static void end_event(topic *self)
{
    size_t start = offset_of(self, self->end);
    filterd_json_raw(&self->text, "\n\n");
    if (!self->text.failed)
        filterd_bytes_u64(&self->ends, self->text.size);
    if (self->text.failed || self->ends.failed) {
        self->text.size = start;
        self->text.failed = self->ends.failed = false;
        self->lost++;
        return;
    }
    self->end++;
}

static void record_gap(topic *self)
{
    if (self->lost == 0 || !has_room(self))
        return;
    begin_event(self, "gap");
    filterd_bytes_printf(&self->text, "{\"lost\":%" PRIu64 "}", self->lost);
    self->lost = 0;
    end_event(self);
}

static bool admit(topic *self)
{
    if (!has_room(self)) {
        self->lost++;
        self->host->stats.dropped += self->readers;
        return false;
    }
    record_gap(self);
    self->host->stats.sent += self->readers;
    return true;
}

static void on_estimate(void *context, const hub_update *update)
{
    topic *self = context;
    if (!admit(self))
        return;
    begin_event(self, NULL);
    filterd_json_estimate(&self->text, filterd_model_describe(update->model), update->stream,
                          update->estimate);
    end_event(self);
}

static bool is_urgent(void *context, const hub_update *update)
{
    topic *self = context;
    if (!(update->estimate->flags & self->key.flags))
        return false;
    int64_t second = clock_steady() / DURATION_SECOND;
    self->flagged_count = second == self->flagged_second ? self->flagged_count + 1 : 1;
    self->flagged_second = second;
    return self->flagged_count <= FLAGGED_PER_SECOND;
}

static void on_event(void *context, const pubsub_event *event)
{
    static const char *const types[] = {[PUBSUB_ALARM] = "alarm",
                                        [PUBSUB_RESET] = "reset",
                                        [PUBSUB_EXPIRED] = "expired",
                                        [PUBSUB_MODEL] = "model"};
    topic *self = context;
    if (!admit(self))
        return;
    filterd_bytes packed = {0};
    pubsub_pack_event(event, &packed);
    begin_event(self, types[event->kind]);
    rpc_json_from_packed(&self->text, &packed);
    end_event(self);
    filterd_bytes_free(&packed);
}

topic *topic_new(server *host, const topic_key *key, filterd_error *error)
{
    topic *self = memory_new(1, sizeof *self);
    self->host = host;
    self->first = self->end = self->taken = 1; /* id 0 is the place before any event */
    self->key = *key;
    self->key.pattern = memory_strdup(key->pattern);
    uv_random(NULL, NULL, &self->name, sizeof self->name, 0, NULL);
    pubsub_subscriber subscriber = {.pattern = key->pattern,
                                    .every = key->every,
                                    .context = self,
                                    .estimate = on_estimate,
                                    .event = on_event,
                                    .urgent = is_urgent};
    self->subscription = pubsub_subscribe(hub_pubsub(host->hub), &subscriber, error);
    if (!self->subscription) {
        topic_free(self);
        return NULL;
    }
    return self;
}

void topic_free(topic *self)
{
    if (self->subscription)
        pubsub_unsubscribe(hub_pubsub(self->host->hub), self->subscription);
    filterd_bytes_free(&self->text);
    filterd_bytes_free(&self->ends);
    free((char *)self->key.pattern);
    free(self);
}

uint64_t topic_join(topic *self)
{
    self->taken = self->end;
    record_gap(self);
    return self->end;
}

bool topic_after(const topic *self, const char *id, uint64_t *number)
{
    char *end = NULL;
    if (strtoull(id, &end, 16) != self->name || *end != '-')
        return false;
    *number = strtoull(end + 1, &end, 10) + 1;
    return !*end && *number > 0 && *number <= self->end;
}

void topic_read(topic *self, uint64_t *number, filterd_bytes *out)
{
    if (*number < self->first) {
        filterd_bytes_printf(out, "event: gap\ndata: {\"lost\":%" PRIu64 "}\n\n",
                             self->first - *number);
        self->host->stats.dropped += self->first - *number;
        *number = self->first;
    }
    size_t start = offset_of(self, *number);
    while (*number < self->end && offset_of(self, *number) - start < READ_BYTES)
        ++*number;
    if (offset_of(self, *number) > start)
        filterd_bytes_append(out, self->text.data + start, offset_of(self, *number) - start);
    if (*number > self->taken)
        self->taken = *number;
    record_gap(self);
}

void topic_trim(topic *self, uint64_t slowest)
{
    const config *settings = self->host->config;
    size_t size = self->text.size, front = offset_of(self, self->taken);
    size_t behind = front - offset_of(self, slowest < self->taken ? slowest : self->taken);
    size_t most =
        self->host->stats.queued_bytes < settings->max_queue_total ? settings->max_queue : 0;
    size_t keep = behind < most ? behind : most;
    keep = keep > KEEP_BYTES ? keep : KEEP_BYTES;
    /* Waits until a third can go, so that each byte is moved only a few times. */
    if (front <= keep || front - keep < size / 3)
        return;
    size_t count = 0;
    while (ends(self)[count] <= front - keep)
        count++;
    size_t cut = offset_of(self, self->first + count);
    self->first += count;
    self->text.size -= cut;
    self->ends.size -= count * sizeof(uint64_t);
    memmove(self->text.data, self->text.data + cut, self->text.size);
    for (size_t i = 0; i < self->end - self->first; i++)
        ends(self)[i] = ends(self)[i + count] - cut;
}
