#include "daemon/cluster/delivery.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/cursor.h"
#include "daemon/cluster/estimates.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/interest.h"
#include "daemon/cluster/mirror.h"
#include "daemon/cluster/questions.h"

/* Unfinished parcels for each partition. It has one owner, or two for a moment; the rest are left
 * by those that died, and the oldest go. */
#define PARCELS_A_PARTITION 8

typedef struct parcel {
    uint64_t sender, number;
    uint64_t mark; /* in the stream, before its first piece */
    filterd_bytes bytes;
    struct parcel *prev, *next;
} parcel;

typedef struct {
    wire_report head;
    bytes_reader items, models;
} report_parts;

struct delivery {
    cluster *owner;
    cursor *reports;
    uint64_t *positions;    /* of each partition's last report */
    uint64_t read, *marks;  /* in the stream of reports: now, and at each of those */
    const uint64_t *rewind; /* the mark to go back to; or NULL */
    cursor_doubt doubt;
    parcel *parcels;
    size_t parcel_count;
    estimates *estimates;
};

static void tell_of_gap(void *cause, const pubsub_subscriber *subscriber)
{
    if (subscriber->failed)
        subscriber->failed(subscriber->context, cause);
}

static void report_gap(delivery *self, size_t partition)
{
    filterd_error error;
    filterd_error_set(&error, 0,
                      "estimates of partition %zu may have been lost: this daemon was out of "
                      "reach or behind for too long, or JetStream lost messages",
                      partition);
    log_limited("%s", error.message);
    pubsub_each(hub_pubsub(self->owner->host->hub), tell_of_gap, error.message);
    interest_repeat(self->owner->interest, partition); /* which brings the mirrors up to date */
}

static void take_refusal(delivery *self, const wire_report *report, bytes_reader *in)
{
    wire_refusal head = {0};
    bytes_read(in, &head, sizeof head);
    stream_id id = {.source = "", .number = head.id};
    hub_outcome outcome = {.code = head.code, .t = head.t, .id = head.has_id ? &id : NULL};
    outcome.stream = wire_text(in);
    outcome.cause = wire_text(in);
    if (!in->failed && head.code && head.code < RPC_TICK_CODES)
        intake_outcome(self->owner->intake, report->partition, report->batch, head.tick, &outcome);
}

static void take_event(delivery *self, bytes_reader *in)
{
    wire_event head = {0};
    bytes_read(in, &head, sizeof head);
    pubsub_event event = {.kind = head.event, .t = head.t, .seq = head.seq, .on = head.on};
    event.stream = wire_text(in);
    event.alarm = wire_text(in);
    if (!in->failed && event.kind < PUBSUB_MODEL)
        mirror_announce(self->owner->host->hub, &event);
    if (event.kind == PUBSUB_EXPIRED)
        estimates_forget_mirrors(self->estimates);
}

static void take_answer(delivery *self, bytes_reader *in)
{
    bytes_take(in, 1);
    uint64_t number = bytes_read_u64(in), code = bytes_read_u64(in);
    bytes_reader answer = wire_blob(in);
    if (!in->failed && code < RPC_CODES)
        questions_take(self->owner->questions, number, (rpc_code)code, answer);
}

static void take_items(delivery *self, const wire_report *report, bytes_reader in)
{
    while (in.size && !in.failed) {
        switch (*in.data) {
        case ITEM_ESTIMATE:
            estimates_take_full(self->estimates, &in);
            break;
        case ITEM_SEQUEL:
            estimates_take_sequels(self->estimates, &in);
            break;
        case ITEM_CONFIRMATION:
            estimates_take_confirmation(self->estimates, report, &in);
            break;
        case ITEM_STANDING:
            estimates_take_standing(self->estimates, &in);
            break;
        case ITEM_REFUSAL:
            take_refusal(self, report, &in);
            break;
        case ITEM_EVENT:
            take_event(self, &in);
            break;
        case ITEM_ANSWER:
            take_answer(self, &in);
            break;
        case ITEM_FORGOTTEN:
            bytes_take(&in, 1);
            report_gap(self, report->partition);
            break;
        default:
            in.failed = true;
        }
    }
    if (in.failed)
        log_limited("partition %u: a report is malformed", report->partition);
}

/* False if the missing reports may yet be found. */
static bool give_up_on(delivery *self, size_t partition)
{
    if (cursor_may_try_again(&self->doubt, self->read)) {
        self->rewind = &self->marks[partition];
        return false;
    }
    report_gap(self, partition);
    return true;
}

/* False if it has to wait for a model, or for earlier reports. */
static bool take_report(delivery *self, const report_parts *report)
{
    const wire_report *head = &report->head;
    uint64_t *last = &self->positions[head->partition];
    if (head->position <= *last) {
        self->owner->repeats++;
        return true;
    }
    if (!estimates_begin(self->estimates, report->models) ||
        (head->previous > *last && !give_up_on(self, head->partition)))
        return false;
    *last = head->position;
    self->marks[head->partition] = self->read;
    take_items(self, head, report->items);
    if (head->batch)
        intake_answered(self->owner->intake, head->partition, head->batch, head->position);
    return true;
}

static report_parts read_report(bytes_reader *in)
{
    report_parts report = {0};
    bytes_read(in, &report.head, sizeof report.head);
    report.items.size = report.head.items_size;
    report.items.data = bytes_take(in, report.items.size);
    report.models.size = report.head.models_size;
    report.models.data = bytes_take(in, report.models.size);
    return report;
}

bool delivery_take_own(delivery *self, bytes_reader in)
{
    report_parts report = read_report(&in);
    return report.head.previous <= self->positions[report.head.partition] &&
           take_report(self, &report);
}

/* False if it has to wait. It may then be given again: what was handled counts as a repeat. */
static bool take_parcel(delivery *self, bytes_reader in)
{
    while (in.size) {
        report_parts report = read_report(&in);
        if (in.failed || report.head.partition >= self->owner->shelf.partitions) {
            log_limited("cluster: a report is malformed");
            break;
        }
        if (!take_report(self, &report))
            return false;
    }
    return true;
}

static void drop_parcel(delivery *self, parcel *gone)
{
    DL_DELETE(self->parcels, gone);
    self->parcel_count--;
    filterd_bytes_free(&gone->bytes);
    free(gone);
}

static parcel *parcel_of(delivery *self, const wire_piece *piece)
{
    parcel *found;
    DL_SEARCH_SCALAR(self->parcels, found, sender, piece->sender);
    if (!found && !piece->offset) {
        if (self->parcel_count >= PARCELS_A_PARTITION * self->owner->shelf.partitions)
            drop_parcel(self, self->parcels);
        found = memory_new(1, sizeof *found);
        found->sender = piece->sender;
        DL_APPEND(self->parcels, found);
        self->parcel_count++;
    }
    if (found && found->number < piece->parcel) {
        found->number = piece->parcel;
        found->mark = self->read;
        found->bytes.size = 0;
    }
    return found && found->number == piece->parcel ? found : NULL;
}

/* A sender's pieces come in order, each perhaps several times. */
static bool take_piece(delivery *self, bytes_reader in)
{
    wire_piece piece = {0};
    bytes_read(&in, &piece, sizeof piece);
    if (piece.format != WIRE_FORMAT && piece.format != WIRE_SEQUELS) {
        log_limited("cluster: a report is in a format that this release does not know");
        return true;
    }
    if (in.size == piece.size)
        return take_parcel(self, in);
    parcel *whole = parcel_of(self, &piece);
    if (!whole)
        return true;
    if (piece.offset == whole->bytes.size)
        filterd_bytes_append(&whole->bytes, in.data, in.size);
    wire_require(&whole->bytes);
    if (whole->bytes.size < piece.size)
        return true;
    if (!take_parcel(self, (bytes_reader){whole->bytes.data, whole->bytes.size, false}))
        return false;
    drop_parcel(self, whole);
    return true;
}

/* Not into what has been searched in vain, unless an unfinished parcel begins there. */
static void go_back(delivery *self)
{
    uint64_t to = *self->rewind > self->doubt.given_up ? *self->rewind : self->doubt.given_up;
    for (; self->parcels; drop_parcel(self, self->parcels))
        to = self->parcels->mark < to ? self->parcels->mark : to;
    self->read = to < self->read ? to : self->read;
    self->rewind = NULL;
    cursor_rewind(self->reports, self->read);
}

bool delivery_step(delivery *self)
{
    bytes_reader message;
    uint64_t position;
    if (!cursor_peek(self->reports, &message, &position))
        return false;
    if (take_piece(self, message)) {
        self->read = position;
        cursor_advance(self->reports);
        return true;
    }
    if (self->rewind)
        go_back(self);
    return false;
}

const uint64_t *delivery_positions(const delivery *self)
{
    return self->positions;
}

delivery *delivery_new(cluster *owner, uint64_t after)
{
    delivery *self = memory_new(1, sizeof *self);
    char stream[BUS_SUBJECT_SIZE], subject[BUS_SUBJECT_SIZE];
    shelf_name(&owner->shelf, stream, '_', "reports");
    shelf_name(&owner->shelf, subject, '.', "report.%" PRIx64, owner->session);
    self->owner = owner;
    self->estimates = estimates_new(owner);
    self->reports = cursor_new(owner->bus, stream, subject, after);
    self->positions = memory_new(owner->shelf.partitions, sizeof *self->positions);
    self->marks = memory_new(owner->shelf.partitions, sizeof *self->marks);
    self->read = after;
    for (size_t i = 0; i < owner->shelf.partitions; i++)
        self->marks[i] = after;
    return self;
}

void delivery_free(delivery *self)
{
    cursor_free(self->reports);
    while (self->parcels)
        drop_parcel(self, self->parcels);
    estimates_free(self->estimates);
    free(self->positions);
    free(self->marks);
    free(self);
}
