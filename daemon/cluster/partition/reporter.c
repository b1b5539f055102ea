#include "daemon/cluster/partition/reporter.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/publisher.h"
#include "proto/cluster/fragments.h"

#define MOST_SPARES 16 /* writers */

typedef struct parcel {
    filterd_bytes bytes;
    fragment_head head; /* of its next piece */
    uint64_t first;     /* the lowest count among its reports */
    struct parcel *prev, *next;
} parcel;

typedef struct queue {
    uint64_t session, sender, count;
    bool answers;
    parcel *parcels;
    size_t backlog; /* bytes that the publisher has yet to be given */
    publisher *out;
    struct queue *next;
} queue;

typedef struct expected_answer {
    reporter *all; /* NULL once that is freed */
    uint64_t session, query, count;
    size_t partition;
    struct expected_answer *prev, *next;
} expected_answer;

struct reporter {
    cluster *node;
    queue *queues;
    expected_answer *expected;
    uint64_t count;
    report_writer *spares[MOST_SPARES];
    size_t spare_count;
};

reporter *reporter_new(cluster *node)
{
    reporter *self = memory_new(1, sizeof *self);
    self->node = node;
    return self;
}

static void drop_parcel(reporter *self, queue *from)
{
    parcel *first = from->parcels;
    DL_DELETE(from->parcels, first);
    server_free_bytes(self->node->host, &first->bytes);
    free(first);
}

static void drop_queue(reporter *self, queue **link)
{
    queue *gone = *link;
    *link = gone->next;
    publisher_free(gone->out);
    while (gone->parcels)
        drop_parcel(self, gone);
    free(gone);
}

void reporter_free_writer(report_writer *writer)
{
    if (writer)
        filterd_bytes_free(&writer->parcel);
    free(writer);
}

void reporter_free(reporter *self)
{
    while (self->spare_count)
        reporter_free_writer(self->spares[--self->spare_count]);
    for (expected_answer *at = self->expected; at; at = at->next)
        at->all = NULL;
    while (self->queues)
        drop_queue(self, &self->queues);
    free(self);
}

static queue *queue_of(reporter *self, uint64_t session, bool answers)
{
    for (queue *at = self->queues; at; at = at->next)
        if (at->session == session && at->answers == answers)
            return at;
    char subject[NATS_SUBJECT_SIZE];
    jetstream_subject(&self->node->store, subject, "report.%" PRIx64, session);
    queue *added = memory_new(1, sizeof *added);
    *added = (queue){.session = session,
                     .sender = nats_client_random(),
                     .answers = answers,
                     .out = publisher_new(self->node->client, subject, NULL, NULL)};
    LL_PREPEND(self->queues, added);
    return added;
}

/* The parcel to which the caller appends so many bytes: the last, if they fit one message. */
static filterd_bytes *make_room(queue *to, uint64_t format, uint64_t count, size_t size)
{
    if (!to->parcels || to->parcels->prev->head.format != format ||
        to->parcels->prev->bytes.size + size > FRAGMENT_SIZE) {
        parcel *added = memory_new(1, sizeof *added);
        *added = (parcel){.head = {format, to->sender, .parcel = ++to->count}, .first = count};
        DL_APPEND(to->parcels, added);
    }
    parcel *last = to->parcels->prev;
    last->first = count < last->first ? count : last->first;
    to->backlog += size;
    return &last->bytes;
}

report_writer *reporter_begin(reporter *self)
{
    report_writer *writer =
        self->spare_count ? self->spares[--self->spare_count] : memory_new(1, sizeof *writer);
    writer->parcel.size = 0;
    report_begin(writer);
    return writer;
}

void reporter_add(reporter *self, uint64_t session, uint64_t format, report_writer *writer)
{
    size_t size = writer->parcel.size;
    filterd_bytes *out = make_room(queue_of(self, session, false), format, ++self->count, size);
    memcpy(wire_add(out, size), writer->parcel.data, size);
    if (self->spare_count < MOST_SPARES)
        self->spares[self->spare_count++] = writer;
    else
        reporter_free_writer(writer);
}

report_item reporter_answer_item(uint64_t query, rpc_code code, const char *cause,
                                 const filterd_bytes *result)
{
    if (!code && (result->failed || result->size > UINT32_MAX)) {
        code = RPC_MEMORY;
        cause = "out of memory for the result";
    }
    return (report_item){.answer = {REPORT_ANSWER, query, code},
                         .data = code ? (bytes_reader){(const uint8_t *)cause, strlen(cause), false}
                                      : wire_reader(result)};
}

void *reporter_expect_answer(reporter *self, uint64_t session, size_t partition, uint64_t query)
{
    expected_answer *added = memory_new(1, sizeof *added);
    *added = (expected_answer){self, session, query, ++self->count, .partition = partition};
    DL_APPEND(self->expected, added);
    return added;
}

/* A large result's own memory becomes the parcel, since fresh pages cost ten times a move. */
static void send_answer(const expected_answer *answer, report_item item, filterd_bytes *result)
{
    size_t size = sizeof(report_answer_head) + item.data.size;
    filterd_bytes *out = make_room(queue_of(answer->all, answer->session, true), WIRE_LOG_FORMAT,
                                   answer->count, size);
    if (size > FRAGMENT_SIZE) {
        *out = *result;
        *result = (filterd_bytes){0};
        wire_add(out, sizeof(report_answer_head));
        item.data.data = out->data;
    } else {
        wire_add(out, size);
    }
    report_answer_head *head = (void *)(out->data + out->size - size);
    memmove(head + 1, item.data.data, item.data.size);
    *head = report_head_of_answer(answer->partition, item.answer, item.data.size);
}

void reporter_answer(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    expected_answer *answer = context;
    if (answer->all && (code || result))
        send_answer(answer, reporter_answer_item(answer->query, code, cause, result), result);
    if (answer->all)
        DL_DELETE(answer->all->expected, answer);
    free(answer);
}

static void send_piece(reporter *self, queue *to)
{
    parcel *first = to->parcels;
    size_t before = first->head.offset;
    publisher_add(to->out, fragments_cut(&first->head, wire_reader(&first->bytes)), first->first);
    to->backlog -= first->head.offset - before;
    if (first->head.offset == first->bytes.size)
        drop_parcel(self, to);
}

void reporter_turn(reporter *self)
{
    for (queue **link = &self->queues, *at; (at = *link);) {
        if (at->parcels && !publisher_backlog(at->out))
            send_piece(self, at);
        if (publisher_backlog(at->out) || members_has(self->node->members, at->session))
            link = &at->next;
        else
            drop_queue(self, link);
    }
}

size_t reporter_backlog(const reporter *self)
{
    size_t most = 0;
    for (const queue *at = self->queues; at; at = at->next)
        most = !at->answers && at->backlog > most ? at->backlog : most;
    return most;
}

uint64_t reporter_count(const reporter *self)
{
    return self->count;
}

bool reporter_has_stored(const reporter *self, uint64_t count)
{
    for (const queue *at = self->queues; at; at = at->next) {
        if (publisher_first_tag(at->out) <= count)
            return false;
        for (const parcel *waiting = at->parcels; waiting; waiting = waiting->next)
            if (waiting->first <= count)
                return false;
    }
    return !self->expected || self->expected->count > count;
}
