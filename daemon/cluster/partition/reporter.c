#include "daemon/cluster/partition/reporter.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/publisher.h"
#include "proto/cluster/fragments.h"

#define MAX_BACKLOG (2 * WIRE_MESSAGE_SIZE) /* for a session: the next message is always ready */

typedef struct queue {
    report_writer writer; /* first, so that it can be cast back */
    uint64_t first;       /* the count of the parcel's first report */
    uint64_t session, sender, parcels;
    publisher *out;
    struct queue *next;
} queue;

typedef struct slow_answer {
    reporter *all; /* NULL once that is freed */
    uint64_t session, query;
    bool ready;
    report_item item;
    filterd_bytes data; /* of the item */
    struct slow_answer *next;
} slow_answer;

struct reporter {
    slow_answer *answers;
    cluster *node;
    queue *queues;
    uint64_t reports;
};

reporter *reporter_new(cluster *node)
{
    reporter *self = memory_new(1, sizeof *self);
    self->node = node;
    return self;
}

static void drop(queue **link)
{
    queue *gone = *link;
    *link = gone->next;
    publisher_free(gone->out);
    filterd_bytes_free(&gone->writer.parcel);
    free(gone);
}

static void free_answer(slow_answer *gone)
{
    filterd_bytes_free(&gone->data);
    free(gone);
}

void reporter_free(reporter *self)
{
    for (slow_answer *at = self->answers, *next; at; at = next) {
        next = at->next;
        at->all = NULL;
        if (at->ready)
            free_answer(at);
    }
    while (self->queues)
        drop(&self->queues);
    free(self);
}

report_writer *reporter_begin(reporter *self, uint64_t session)
{
    queue *to;
    LL_SEARCH_SCALAR(self->queues, to, session, session);
    if (!to) {
        char subject[NATS_SUBJECT_SIZE];
        jetstream_subject(&self->node->store, subject, "report.%" PRIx64, session);
        to = memory_new(1, sizeof *to);
        to->session = session;
        to->sender = nats_client_random();
        to->out = publisher_new(self->node->client, subject, NULL, NULL);
        LL_PREPEND(self->queues, to);
    }
    self->reports++;
    if (!to->writer.parcel.size)
        to->first = self->reports;
    report_begin(&to->writer);
    return &to->writer;
}

static void send_parcel(queue *to)
{
    to->parcels++;
    for (size_t at = 0; at < to->writer.parcel.size; at += FRAGMENT_SIZE)
        publisher_add(to->out,
                      fragments_cut(to->sender, to->parcels, wire_reader(&to->writer.parcel), at),
                      to->first);
    if (to->writer.parcel.size > MAX_BACKLOG) /* a large answer's memory is not kept */
        filterd_bytes_free(&to->writer.parcel);
    to->writer.parcel.size = 0;
}

void reporter_end(report_writer *writer)
{
    if (writer->parcel.size >
        FRAGMENT_SIZE / 2) /* another report like it might not fit the message */
        send_parcel((queue *)writer);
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

void *reporter_expect_answer(reporter *self, uint64_t session, uint64_t query)
{
    slow_answer *added = memory_new(1, sizeof *added);
    *added = (slow_answer){.all = self, .session = session, .query = query};
    LL_PREPEND(self->answers, added);
    return added;
}

/* It is kept until the next turn, since a report for the session may be in the making. */
void reporter_answer(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    slow_answer *answer = context;
    if (!answer->all) {
        free_answer(answer);
        return;
    }
    answer->ready = true;
    answer->item = reporter_answer_item(answer->query, code, cause, result);
    filterd_bytes_append(&answer->data, answer->item.data.data, answer->item.data.size);
    wire_require(&answer->data);
    answer->item.data = wire_reader(&answer->data);
}

static void report_answers(reporter *self)
{
    for (slow_answer **link = &self->answers, *at; (at = *link);) {
        if (!at->ready) {
            link = &at->next;
            continue;
        }
        report_writer *writer = reporter_begin(self, at->session);
        report_add(writer, &at->item);
        report_finish(writer, (report_head){0}, (bytes_reader){0});
        reporter_end(writer);
        *link = at->next;
        free_answer(at);
    }
}

void reporter_turn(reporter *self)
{
    report_answers(self);
    for (queue **link = &self->queues, *at; (at = *link);) {
        if (at->writer.parcel.size && !publisher_backlog(at->out))
            send_parcel(at);
        if (publisher_backlog(at->out) || members_has(self->node->members, at->session))
            link = &at->next;
        else
            drop(link);
    }
}

bool reporter_is_full(const reporter *self)
{
    for (const queue *at = self->queues; at; at = at->next)
        if (publisher_backlog(at->out) > MAX_BACKLOG)
            return true;
    return false;
}

uint64_t reporter_count(const reporter *self)
{
    return self->reports;
}

bool reporter_has_stored(const reporter *self, uint64_t count)
{
    for (const queue *at = self->queues; at; at = at->next)
        if ((at->writer.parcel.size && at->first <= count) || publisher_first_tag(at->out) <= count)
            return false;
    return true;
}
