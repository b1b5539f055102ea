#include "daemon/cluster/couriers.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/appender.h"
#include "daemon/cluster/delivery.h"
#include "daemon/cluster/members.h"

#define PIECE_SIZE (WIRE_MESSAGE_SIZE - sizeof(wire_piece))
#define MAX_QUEUED (2 * WIRE_MESSAGE_SIZE) /* for a session: the next message is always ready */

typedef struct courier {
    couriers_sheet
        sheet; /* first, so that it can be cast back. Empty, or a wire_piece and reports */
    uint64_t session, id, parcels;
    appender *out;
    uint64_t first;   /* the number of the first report on the sheet */
    size_t last_size; /* the best guess for the next parcel's */
    struct courier *next;
} courier;

struct couriers {
    cluster *owner;
    courier *all;
    uint64_t reports;
};

couriers *couriers_new(cluster *owner)
{
    couriers *self = memory_new(1, sizeof *self);
    self->owner = owner;
    return self;
}

static void free_courier(courier *gone)
{
    appender_free(gone->out);
    filterd_bytes_free(&gone->sheet.bytes);
    free(gone);
}

void couriers_free(couriers *self)
{
    for (courier *at = self->all, *next; at; at = next) {
        next = at->next;
        free_courier(at);
    }
    free(self);
}

static courier *courier_of(couriers *self, uint64_t session)
{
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
    return found;
}

couriers_sheet *couriers_open(couriers *self, uint64_t session)
{
    courier *to = courier_of(self, session);
    self->reports++;
    if (!to->sheet.bytes.size) {
        to->first = self->reports;
        filterd_bytes_reserve(&to->sheet.bytes, to->last_size);
        filterd_bytes_append(&to->sheet.bytes, &(wire_piece){0}, sizeof(wire_piece));
    }
    to->sheet.start = to->sheet.bytes.size;
    return &to->sheet;
}

/* Most fit in one message, and are not copied. */
static void send_parcel(courier *self)
{
    filterd_bytes *parcel = &self->sheet.bytes;
    wire_piece piece = {WIRE_SEQUELS, self->id, ++self->parcels, 0, parcel->size - sizeof piece};
    self->last_size = parcel->size < WIRE_MESSAGE_SIZE ? parcel->size : WIRE_MESSAGE_SIZE;
    if (parcel->size <= WIRE_MESSAGE_SIZE) {
        memcpy(parcel->data, &piece, sizeof piece);
        appender_add(self->out, parcel, self->first);
        return;
    }
    for (; piece.offset < piece.size; piece.offset += PIECE_SIZE) {
        size_t left = piece.size - piece.offset;
        filterd_bytes message = {0};
        filterd_bytes_append(&message, &piece, sizeof piece);
        filterd_bytes_append(&message, parcel->data + sizeof piece + piece.offset,
                             left < PIECE_SIZE ? left : PIECE_SIZE);
        appender_add(self->out, &message, self->first);
    }
    filterd_bytes_free(parcel);
}

void couriers_close(couriers *self, couriers_sheet *sheet)
{
    courier *to = (courier *)sheet;
    filterd_bytes *parcel = &sheet->bytes;
    size_t start = sheet->start;
    wire_require(parcel);
    bytes_reader report = {parcel->data + start, parcel->size - start, false};
    if (to->session == self->owner->session && delivery_take_own(self->owner->delivery, report))
        parcel->size = start == sizeof(wire_piece) ? 0 : start;
    else if (parcel->size + report.size > WIRE_MESSAGE_SIZE) /* another like it would not fit */
        send_parcel(to);
}

void couriers_turn(couriers *self)
{
    for (courier *at = self->all; at; at = at->next)
        if (at->sheet.bytes.size && appender_is_idle(at->out))
            send_parcel(at);
}

void couriers_chore(couriers *self)
{
    for (courier **link = &self->all, *at; (at = *link);) {
        if (at->sheet.bytes.size || !appender_is_idle(at->out) ||
            members_has(self->owner->members, at->session)) {
            link = &at->next;
        } else {
            *link = at->next;
            free_courier(at);
        }
    }
}

bool couriers_are_full(const couriers *self)
{
    for (const courier *at = self->all; at; at = at->next)
        if (appender_size(at->out) > MAX_QUEUED)
            return true;
    return false;
}

uint64_t couriers_mark(const couriers *self)
{
    return self->reports;
}

bool couriers_have_stored(const couriers *self, uint64_t mark)
{
    for (const courier *at = self->all; at; at = at->next)
        if ((at->sheet.bytes.size && at->first <= mark) || appender_first_mark(at->out) <= mark)
            return false;
    return true;
}
