#include "daemon/cluster/gateway/delivery.h"

#include <inttypes.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/gateway/catalog.h"
#include "daemon/cluster/gateway/mirror.h"
#include "daemon/cluster/gateway/patterns.h"
#include "daemon/cluster/gateway/queries.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/cluster/known_streams.h"
#include "proto/cluster/fragments.h"

/* Unfinished parcels for each partition. It has one owner, or two for a moment; the rest are left
 * by owners that died. */
#define PARCELS_A_PARTITION 8

struct delivery {
    cluster *node;
    consumer *reports;
    uint64_t *positions; /* in each partition's log: of its last report */

    /* In the stream of reports: the last message that is done with, now and at each partition's
     * last report. A search for a missing report begins at the latter. */
    uint64_t read, *marks;
    consumer_rereads rereads;

    fragments pieces;
    bytes_reader parcel;          /* what is left of the one in hand */
    bytes_reader rest;            /* of that, after the report */
    bool begun;                   /* subscribers have had some of the report */
    report_reader report;         /* the one in hand */
    filterd_bytes models, widths; /* of that: a mirror_model and the values' size for each */
    mirror_scratch scratch;
};

static void tell_subscriber(void *cause, const pubsub_subscriber *subscriber)
{
    if (subscriber->failed)
        subscriber->failed(subscriber->context, cause);
}

static void tell_of_gap(delivery *self, size_t partition)
{
    filterd_error error;
    filterd_error_set(&error, 0,
                      "estimates of partition %zu may have been lost: this daemon was out of "
                      "reach or behind for too long, or JetStream lost messages",
                      partition);
    log_limited("%s", error.message);
    pubsub_each(hub_pubsub(self->node->host->hub), tell_subscriber, error.message);
    patterns_send(self->node->patterns, partition); /* the owner may have forgotten them */
}

/* False if one has yet to be fetched, or to be served here. */
static bool resolve_models(delivery *self)
{
    self->models.size = self->widths.size = 0;
    wire_model named;
    for (bytes_reader in = self->report.models; wire_read_model(&in, &named);) {
        const catalog_version *version = catalog_resolve(self->node->catalog, &named);
        if (!version || !catalog_has_served(self->node->catalog, &named))
            return false;
        hub_model *served = hub_find_model(self->node->host->hub, named.name, strlen(named.name));
        served = served && served->model ? served : NULL;
        *(mirror_model *)wire_add(&self->models, sizeof(mirror_model)) =
            (mirror_model){version->model, version->form, served,
                           served && !strcmp(served->info->hash, named.hash),
                           filterd_model_describe(version->model)->layout.size};
        *(size_t *)wire_add(&self->widths, sizeof(size_t)) =
            report_values_size(version->model, self->pieces.format);
    }
    self->report.values_sizes = (const size_t *)self->widths.data;
    self->report.model_count = self->widths.size / sizeof(size_t);
    return true;
}

static void take_outcome(delivery *self, uint32_t tick, hub_outcome outcome)
{
    const report_head *head = &self->report.head;
    router_outcome(self->node->router, head->partition, head->batch, tick, &outcome);
}

static void take_refusal(delivery *self, const report_item *item)
{
    const report_refusal *refusal = &item->refusal;
    stream_id id = {.source = "", .number = refusal->id};
    if (refusal->code && refusal->code < RPC_TICK_CODES)
        take_outcome(self, refusal->tick,
                     (hub_outcome){.code = refusal->code,
                                   .cause = item->text,
                                   .stream = item->stream,
                                   .t = refusal->t,
                                   .id = refusal->has_id ? &id : NULL});
}

/* One that ends a parcel may be large, so it keeps the parcel's memory. */
static void take_answer(delivery *self, const report_item *item)
{
    bool last = item->data.data + item->data.size == self->parcel.data + self->parcel.size;
    queries_take(self->node->queries, self->report.head.partition, item,
                 last ? fragments_take(&self->pieces) : (filterd_bytes){0});
}

static void take_other(delivery *self, const report_item *item)
{
    hub *front = self->node->host->hub;
    const mirror_model *models = (const mirror_model *)self->models.data;
    switch (item->kind) {
    case REPORT_CONFIRMATION: {
        hub_update update = mirror_unpack(&models[item->estimate.model], item, &self->scratch);
        take_outcome(
            self, item->estimate.tick,
            (hub_outcome){.stream = item->stream, .t = item->estimate.t, .update = &update});
        break;
    }
    case REPORT_STATUS:
        mirror_set_status(front, &models[item->status.model], item, &self->scratch);
        break;
    case REPORT_REFUSAL:
        take_refusal(self, item);
        break;
    case REPORT_EVENT:
        mirror_announce(front, item);
        break;
    case REPORT_ANSWER:
        take_answer(self, item);
        break;
    default:
        tell_of_gap(self, self->report.head.partition);
    }
}

static bool has_items(const delivery *self)
{
    return self->report.items.size && !self->report.items.failed;
}

/* Estimates are read a few ahead, so that their mirrors are fetched from memory side by side. */
static void take_items(delivery *self, int64_t deadline)
{
    size_t stride = hub_ticks_in_time(self->node->host->hub), untimed = 0;
    const size_t most = stride < HUB_MOST_TICKS ? stride : HUB_MOST_TICKS;
    self->scratch.wall = clock_wall();
    self->scratch.steady = clock_steady();
    report_item items[HUB_MOST_TICKS];
    hub_tick names[HUB_MOST_TICKS];
    known_streams mirrors;
    mirrors.count = 0;
    while (has_items(self)) {
        size_t count = 0;
        bool other = false;
        while (count < most && !other && report_next(&self->report, &items[count])) {
            other = items[count].kind != REPORT_ESTIMATE;
            names[count].stream = items[count].stream;
            names[count].stream_size = items[count].estimate.name_size;
            mirrors.places[count] = self->report.place;
            count += !other;
        }
        known_streams_look_up(&mirrors, self->node->host->hub, names, count);
        for (size_t i = 0; i < count; i++)
            mirror_prefetch(names[i].known);
        const mirror_model *models = (const mirror_model *)self->models.data;
        for (size_t i = 0; i < count; i++)
            mirror_publish(self->node->host->hub, names[i].known, &models[items[i].estimate.model],
                           &items[i], &self->scratch);
        if (other) {
            take_other(self, &items[count]);
            mirrors.count = 0;
        }
        if ((untimed += count + other) + most > stride) {
            if (clock_steady() > deadline)
                return;
            untimed = 0;
        }
    }
}

/* Not into what has been searched in vain, unless an unfinished parcel begins there. */
static void reread(delivery *self, uint64_t mark)
{
    uint64_t unfinished = fragments_clear(&self->pieces) - 1;
    mark = mark > self->rereads.given_up ? mark : self->rereads.given_up;
    mark = unfinished < mark ? unfinished : mark;
    self->read = mark < self->read ? mark : self->read;
    self->parcel.size = 0;
    consumer_rewind(self->reports, self->read);
}

/* False if it has to wait for a model, or has gone back to look for an earlier report. */
static bool take_report(delivery *self, int64_t deadline)
{
    const report_head *head = &self->report.head;
    uint64_t *last = &self->positions[head->partition];
    if (head->position && head->position <= *last) {
        self->node->repeats++;
        return true;
    }
    if (!resolve_models(self))
        return false;
    if (head->position && !self->begun && head->previous != *last) {
        if (head->previous > *last && consumer_may_reread(&self->rereads, self->read)) {
            reread(self, self->marks[head->partition]);
            return false;
        }
        /* If it is less, the owner lacks batches that were reported. */
        tell_of_gap(self, head->partition);
    }
    take_items(self, deadline);
    self->begun = has_items(self);
    if (self->report.items.failed)
        log_limited("partition %u: a report is malformed", head->partition);
    if (self->begun || !head->position)
        return true;
    *last = head->position;
    self->marks[head->partition] = self->read;
    if (head->batch)
        router_answered(self->node->router, head->partition, head->batch, head->position);
    return true;
}

bool delivery_step(delivery *self, int64_t deadline)
{
    consumer_message next;
    if (!consumer_peek(self->reports, &next, 1))
        return false;
    if (!self->parcel.size &&
        !fragments_add(&self->pieces, next.bytes, next.position, &self->parcel))
        log_limited("cluster: a report is in a format that this release does not know");
    if (self->parcel.size) {
        self->rest = self->begun ? self->rest : self->parcel;
        if (!self->begun && (!report_open(&self->report, &self->rest) ||
                             self->report.head.partition >= self->node->store.partitions)) {
            log_limited("cluster: a report is malformed");
            self->rest.size = 0;
        } else if (!take_report(self, deadline)) {
            return false;
        }
        self->parcel = self->begun ? self->parcel : self->rest;
    }
    if (!self->parcel.size) {
        self->read = next.position;
        consumer_advance(self->reports);
    }
    return true;
}

bool delivery_is_within_report(const delivery *self)
{
    return self->begun;
}

consumer_place delivery_last_received(const delivery *self)
{
    return consumer_last_received(self->reports);
}

void delivery_start_over(delivery *self)
{
    if (self->begun)
        delivery_step(self, INT64_MAX);
    self->begun = false;
    memset(self->marks, 0, self->node->store.partitions * sizeof *self->marks);
    self->rereads = (consumer_rereads){0};
    reread(self, 0);
}

const uint64_t *delivery_positions(const delivery *self)
{
    return self->positions;
}

delivery *delivery_new(cluster *node)
{
    delivery *self = memory_new(1, sizeof *self);
    char stream[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    jetstream_stream(&node->store, stream, "reports");
    jetstream_subject(&node->store, subject, "report.%" PRIx64, node->session);
    self->node = node;
    self->reports = consumer_new(node->client, stream, subject, 0);
    self->pieces.limit = PARCELS_A_PARTITION * node->store.partitions;
    self->positions = memory_new(node->store.partitions, sizeof *self->positions);
    self->marks = memory_new(node->store.partitions, sizeof *self->marks);
    return self;
}

void delivery_free(delivery *self)
{
    consumer_free(self->reports);
    fragments_clear(&self->pieces);
    filterd_bytes_free(&self->models);
    filterd_bytes_free(&self->widths);
    filterd_bytes_free(&self->scratch.values);
    filterd_bytes_free(&self->scratch.frame);
    free(self->positions);
    free(self->marks);
    free(self);
}
