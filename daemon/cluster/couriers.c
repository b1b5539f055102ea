#include "daemon/cluster/couriers.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/appender.h"
#include "daemon/cluster/members.h"

#define PIECE_SIZE (WIRE_MESSAGE_SIZE - sizeof(wire_piece))
#define MAX_GATHERED (1 << 20)

typedef struct courier {
    uint64_t session, id, parcels;
    appender *out;
    filterd_bytes gathered;
    uint64_t gathered_from, sent_from; /* the first position in each */
    struct courier *next;
} courier;

static void drop(couriers *self, courier *gone)
{
    LL_DELETE(self->all, gone);
    appender_free(gone->out);
    filterd_bytes_free(&gone->gathered);
    free(gone);
}

void couriers_clear(couriers *self)
{
    while (self->all)
        drop(self, self->all);
}

filterd_bytes *couriers_open(void *context, uint64_t session, uint64_t position)
{
    couriers *self = context;
    courier *found;
    LL_SEARCH_SCALAR(self->all, found, session, session);
    if (!found) {
        char subject[BUS_SUBJECT_SIZE];
        shelf_name(&self->owner->shelf, subject, '.', "report.%" PRIx64, session);
        found = memory_new(1, sizeof *found);
        *found = (courier){.session = session,
                           .id = wire_random(),
                           .out = appender_new(self->owner->bus, subject)};
        LL_PREPEND(self->all, found);
    }
    if (!found->gathered.size)
        found->gathered_from = position;
    return &found->gathered;
}

static void send_parcel(courier *self)
{
    wire_require(&self->gathered);
    wire_piece piece = {WIRE_FORMAT, self->id, ++self->parcels, 0, self->gathered.size};
    for (; piece.offset < piece.size; piece.offset += PIECE_SIZE) {
        size_t left = piece.size - piece.offset, size = left < PIECE_SIZE ? left : PIECE_SIZE;
        filterd_bytes message = {0};
        filterd_bytes_reserve(&message, sizeof piece + size);
        filterd_bytes_append(&message, &piece, sizeof piece);
        filterd_bytes_append(&message, self->gathered.data + piece.offset, size);
        appender_add(self->out, &message);
    }
    self->sent_from = self->gathered_from;
    self->gathered.size = 0;
}

void couriers_turn(couriers *self)
{
    for (courier *at = self->all; at; at = at->next)
        if (at->gathered.size && appender_is_idle(at->out))
            send_parcel(at);
}

void couriers_chore(couriers *self)
{
    for (courier *at = self->all, *next; at; at = next) {
        next = at->next;
        if (!at->gathered.size && appender_is_idle(at->out) &&
            !members_has(self->owner->members, at->session))
            drop(self, at);
    }
}

bool couriers_are_full(const couriers *self)
{
    for (const courier *at = self->all; at; at = at->next)
        if (at->gathered.size > MAX_GATHERED)
            return true;
    return false;
}

bool couriers_have_stored(const couriers *self, uint64_t position)
{
    for (const courier *at = self->all; at; at = at->next)
        if ((at->gathered.size && at->gathered_from <= position) ||
            (!appender_is_idle(at->out) && at->sent_from <= position))
            return false;
    return true;
}
