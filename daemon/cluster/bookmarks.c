#include "daemon/cluster/bookmarks.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/appender.h"
#include "daemon/cluster/delivery.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/members.h"

#define EVERY_MS 1000
#define MAX_QUEUED (16 << 20) /* bytes that JetStream has yet to store */

/* Rounds in a retain_age while all is idle. They keep cursors fresh, and old ticks expiring. */
#define IDLE_ROUNDS 16

#define UNSTORED "the ticks are stored, but JetStream has not stored their cursor"

typedef struct waiter {
    bookmarks *all;
    backend_synced *done;
    void *context;
    uint64_t number, deadline; /* the former, of its bookmark among this daemon's */
    struct waiter *prev, *next;
    uint64_t positions[];
} waiter;

struct bookmarks {
    cluster *owner;
    appender *out;
    waiter *waiters;
    uint64_t written, stored, cursor; /* how many; the last one's place */
    uint64_t next_look, next_round;
    uint64_t positions[]; /* as last written */
};

static size_t positions_size(const cluster *owner)
{
    return owner->shelf.partitions * sizeof(uint64_t);
}

static void end_wait(bookmarks *self, const char *cause)
{
    waiter *first = self->waiters;
    DL_DELETE(self->waiters, first);
    first->done(first->context, cause ? RPC_UNAVAILABLE : RPC_OK, cause, self->cursor);
    free(first);
}

static uint64_t last_cursor(backend *store)
{
    return ((cluster *)store->context)->bookmarks->cursor;
}

static void on_stored(void *context, uint64_t position)
{
    bookmarks *self = context;
    self->cursor = position;
    self->stored++;
    self->owner->host->backend.cursor = last_cursor;
    if (self->waiters && self->waiters->number == self->stored)
        end_wait(self, NULL);
}

static uint64_t write_bookmark(bookmarks *self, const uint64_t *positions)
{
    memcpy(self->positions, positions, positions_size(self->owner));
    filterd_bytes message = {0};
    filterd_bytes_u64(&message, WIRE_FORMAT);
    filterd_bytes_append(&message, positions, positions_size(self->owner));
    appender_add(self->out, &message, 0);
    return ++self->written;
}

static void on_marked(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    waiter *wait = context;
    bookmarks *self = wait->all;
    if (code || appender_size(self->out) > MAX_QUEUED) {
        wait->done(wait->context, RPC_UNAVAILABLE, code ? cause : UNSTORED, 0);
        free(wait);
        return;
    }
    wait->number = write_bookmark(self, wait->positions);
    DL_APPEND(self->waiters, wait);
}

void bookmarks_sync(bookmarks *self, backend_synced *done, void *context)
{
    waiter *wait = memory_new(1, sizeof *wait + positions_size(self->owner));
    *wait = (waiter){.all = self,
                     .done = done,
                     .context = context,
                     .deadline = bus_now(self->owner->bus) + CLUSTER_PATIENCE_MS};
    intake_mark(self->owner->intake, wait->positions, on_marked, wait);
}

/* The report on a batch, even an empty one, tells how far the partition has got. */
static void ask_all(bookmarks *self)
{
    cluster *owner = self->owner;
    for (size_t i = 0; i < owner->shelf.partitions; i++)
        intake_record(owner->intake, i);
    self->next_round =
        bus_now(owner->bus) + (uint64_t)owner->shelf.history_age / 1000000 / IDLE_ROUNDS;
}

/* Asking moves a partition on by one. Were a smaller lead enough, daemons would ask for ever. */
static void ask_those_ahead(bookmarks *self)
{
    cluster *owner = self->owner;
    const member *all = members_list(owner->members), *at;
    size_t count;
    DL_COUNT(all, at, count);
    for (at = all; at; at = at->next) {
        const members_claim *claims = (const members_claim *)at->claims.data;
        for (size_t i = 0; i < at->claims.size / sizeof *claims; i++)
            if (claims[i].partition < owner->shelf.partitions &&
                claims[i].position >
                    delivery_positions(owner->delivery)[claims[i].partition] + count)
                intake_record(owner->intake, claims[i].partition);
    }
}

void bookmarks_chore(bookmarks *self)
{
    cluster *owner = self->owner;
    uint64_t now = bus_now(owner->bus);
    const char *trouble = owner->host->backend.trouble;
    while (self->waiters && (trouble || now > self->waiters->deadline))
        end_wait(self, UNSTORED);
    if (trouble || now < self->next_look)
        return;
    self->next_look = self->written ? now + EVERY_MS : 0;
    if (now >= self->next_round)
        ask_all(self);
    else if (self->written)
        ask_those_ahead(self);
    const uint64_t *positions = delivery_positions(owner->delivery);
    bool moved = false;
    for (size_t i = 0; i < owner->shelf.partitions; i++) {
        if (!positions[i])
            return; /* it has yet to answer, and the cursor would reach back to its start */
        moved |= positions[i] != self->positions[i];
    }
    if (moved && appender_is_idle(self->out))
        write_bookmark(self, positions);
}

bool bookmarks_read(const shelf *store, uint64_t cursor, uint64_t *positions, bool *gone,
                    filterd_error *error)
{
    char name[BUS_SUBJECT_SIZE];
    natsMsg *message;
    if (!shelf_get_message(store, shelf_name(store, name, '_', "cursors"), cursor, &message, error))
        return false;
    *gone = !message;
    if (*gone)
        return filterd_fail(error, 0, "the cluster no longer keeps cursor %" PRIu64, cursor);
    bytes_reader in = {(const uint8_t *)natsMsg_GetData(message),
                       (size_t)natsMsg_GetDataLength(message), false};
    bool known = bytes_read_u64(&in) == WIRE_FORMAT;
    bytes_read(&in, positions, store->partitions * sizeof *positions);
    natsMsg_Destroy(message);
    return (known && !in.failed) ||
           filterd_fail(error, 0, "%s holds a format that this release does not know", name);
}

bookmarks *bookmarks_new(cluster *owner)
{
    bookmarks *self = memory_new(1, sizeof *self + positions_size(owner));
    char subject[BUS_SUBJECT_SIZE];
    self->owner = owner;
    self->out = appender_new(owner->bus, shelf_name(&owner->shelf, subject, '.', "cursor"));
    appender_notify(self->out, on_stored, self);
    return self;
}

void bookmarks_free(bookmarks *self)
{
    while (self->waiters)
        end_wait(self, "the daemon is stopping");
    appender_free(self->out);
    free(self);
}
