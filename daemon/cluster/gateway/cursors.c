#include "daemon/cluster/gateway/cursors.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/gateway/delivery.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/publisher.h"

#define EVERY_MS 1000
#define MAX_QUEUED (16 << 20) /* bytes that JetStream has yet to store */

/* Rounds in a retain_age while all is idle. They keep cursors fresh, and old ticks expiring. */
#define IDLE_ROUNDS 16

/* A cursor is CHECKED + position * CHECKS + a check of its message, so that it is not mistaken for
 * a later one should JetStream give the position out again. A smaller one is a position alone. */
#define CHECKED (UINT64_C(1) << 44)
#define CHECKS 4096

#define UNSTORED "the ticks are stored, but JetStream has not stored their cursor"

typedef struct waiter {
    cursors *all;
    backend_synced *done;
    void *context;
    uint64_t number, deadline; /* the former: which of this daemon's cursors it waits for */
    struct waiter *prev, *next;
    uint64_t positions[];
} waiter;

struct cursors {
    cluster *node;
    publisher *out;
    waiter *waiters;
    uint64_t written, stored; /* counts */
    uint64_t cursor;          /* the last that was stored */
    uint64_t next_write, next_round;
    uint64_t positions[]; /* as last written */
};

static size_t positions_size(const cluster *node)
{
    return node->store.partitions * sizeof(uint64_t);
}

static void end_wait(cursors *self, const char *cause)
{
    waiter *first = self->waiters;
    DL_DELETE(self->waiters, first);
    first->done(first->context, cause ? RPC_UNAVAILABLE : RPC_OK, cause, self->cursor);
    free(first);
}

static uint64_t last_cursor(backend *self)
{
    return ((cluster *)self->context)->cursors->cursor;
}

static void on_stored(void *context, uint64_t position, uint64_t tag)
{
    cursors *self = context;
    if (!position)
        return;
    self->cursor = CHECKED + position * CHECKS + tag;
    self->stored++;
    self->node->host->backend.cursor = last_cursor;
    if (self->waiters && self->waiters->number == self->stored)
        end_wait(self, NULL);
}

static uint64_t write_cursor(cursors *self, const uint64_t *positions)
{
    memcpy(self->positions, positions, positions_size(self->node));
    filterd_bytes message = {0};
    filterd_bytes_u64(&message, WIRE_FORMAT);
    filterd_bytes_append(&message, positions, positions_size(self->node));
    wire_require(&message);
    publisher_add(self->out, message, wire_digest(message.data, message.size) % CHECKS);
    return ++self->written;
}

static void on_marked(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    waiter *wait = context;
    cursors *self = wait->all;
    if (code || publisher_backlog(self->out) > MAX_QUEUED) {
        wait->done(wait->context, RPC_UNAVAILABLE, code ? cause : UNSTORED, 0);
        free(wait);
        return;
    }
    wait->number = write_cursor(self, wait->positions);
    DL_APPEND(self->waiters, wait);
}

void cursors_sync(cursors *self, backend_synced *done, void *context)
{
    waiter *wait = memory_new(1, sizeof *wait + positions_size(self->node));
    *wait = (waiter){.all = self,
                     .done = done,
                     .context = context,
                     .deadline = cluster_now(self->node) + CLUSTER_PATIENCE_MS};
    router_mark(self->node->router, wait->positions, on_marked, wait);
}

/* The report on a batch, even an empty one, tells how far the partition has got. */
static void ask_all(cursors *self)
{
    router_add(self->node->router, ROUTER_ALL, NULL);
    self->next_round =
        cluster_now(self->node) + (uint64_t)self->node->store.retention.age / 1000000 / IDLE_ROUNDS;
}

/* Asking moves a partition on by one. Were a smaller lead enough, daemons would ask for ever. */
static void ask_those_ahead(cursors *self)
{
    cluster *node = self->node;
    size_t daemons = members_count(node->members);
    for (size_t i = 0; i < node->store.partitions; i++)
        if (members_holding_of(node->members, i)->claim.position >
            delivery_positions(node->delivery)[i] + daemons)
            router_add(node->router, i, NULL);
}

void cursors_poll(cursors *self)
{
    cluster *node = self->node;
    uint64_t now = cluster_now(node);
    const char *trouble = node->host->backend.trouble;
    while (self->waiters && (trouble || now > self->waiters->deadline))
        end_wait(self, UNSTORED);
    if (trouble || now < self->next_write)
        return;
    self->next_write = self->written ? now + EVERY_MS : 0;
    if (now >= self->next_round)
        ask_all(self);
    else if (self->written)
        ask_those_ahead(self);
    const uint64_t *positions = delivery_positions(node->delivery);
    bool moved = false;
    for (size_t i = 0; i < node->store.partitions; i++) {
        if (!positions[i])
            return; /* it has yet to answer, and the cursor would reach back to its start */
        moved |= positions[i] != self->positions[i];
    }
    if (moved && !publisher_backlog(self->out))
        write_cursor(self, positions);
}

uint64_t cursors_position(uint64_t cursor)
{
    return cursor < CHECKED ? cursor : (cursor - CHECKED) / CHECKS;
}

bool cursors_read(const jetstream *store, uint64_t cursor, uint64_t *positions, bool *gone,
                  filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE];
    natsMsg *message;
    jetstream_stream(store, name, "cursors");
    if (!jetstream_get(store, name, cursors_position(cursor), &message, error))
        return false;
    bytes_reader in = nats_client_payload(message);
    *gone = !message ||
            (cursor >= CHECKED && wire_digest(in.data, in.size) % CHECKS != cursor % CHECKS);
    if (*gone) {
        natsMsg_Destroy(message);
        return filterd_fail(error, 0, "the cluster no longer keeps cursor %" PRIu64, cursor);
    }
    bool known = bytes_read_u64(&in) == WIRE_FORMAT;
    bytes_read(&in, positions, store->partitions * sizeof *positions);
    natsMsg_Destroy(message);
    return (known && !in.failed) ||
           filterd_fail(error, 0, "%s holds a format that this release does not know", name);
}

cursors *cursors_new(cluster *node)
{
    cursors *self = memory_new(1, sizeof *self + positions_size(node));
    char subject[NATS_SUBJECT_SIZE];
    self->node = node;
    self->out = publisher_new(node->client, jetstream_subject(&node->store, subject, "cursor"),
                              on_stored, self);
    return self;
}

void cursors_free(cursors *self)
{
    while (self->waiters)
        end_wait(self, "the daemon is stopping");
    publisher_free(self->out);
    free(self);
}
