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
    size_t last_size;                  /* the best guess for the next parcel's */
    struct courier *next;
} courier;

static void free_courier(courier *gone)
{
    appender_free(gone->out);
    filterd_bytes_free(&gone->gathered);
    free(gone);
}

void couriers_clear(couriers *self)
{
    for (courier *at = self->all, *next; at; at = next) {
        next = at->next;
        free_courier(at);
    }
    self->all = NULL;
}

void couriers_add(couriers *self, uint64_t session, const wire_report_parts *report)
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
    filterd_bytes *out = &found->gathered;
    if (!out->size) {
        found->gathered_from = report->head.position;
        filterd_bytes_reserve(out, found->last_size);
        filterd_bytes_append(out, &(wire_piece){0}, sizeof(wire_piece));
    }
    filterd_bytes_append(out, &report->head, sizeof report->head);
    filterd_bytes_append(out, report->items.data, report->items.size);
    filterd_bytes_append(out, report->models.data, report->models.size);
}

/* Most fit in one message, and are not copied. */
static void send_parcel(courier *self)
{
    filterd_bytes *parcel = &self->gathered;
    wire_require(parcel);
    wire_piece piece = {WIRE_FORMAT, self->id, ++self->parcels, 0, parcel->size - sizeof piece};
    self->sent_from = self->gathered_from;
    self->last_size = parcel->size < MAX_GATHERED ? parcel->size : MAX_GATHERED;
    if (parcel->size <= WIRE_MESSAGE_SIZE) {
        memcpy(parcel->data, &piece, sizeof piece);
        appender_add(self->out, parcel);
        return;
    }
    for (; piece.offset < piece.size; piece.offset += PIECE_SIZE) {
        size_t left = piece.size - piece.offset;
        filterd_bytes message = {0};
        filterd_bytes_append(&message, &piece, sizeof piece);
        filterd_bytes_append(&message, parcel->data + sizeof piece + piece.offset,
                             left < PIECE_SIZE ? left : PIECE_SIZE);
        appender_add(self->out, &message);
    }
    filterd_bytes_free(parcel);
}

void couriers_turn(couriers *self)
{
    for (courier *at = self->all; at; at = at->next)
        if (at->gathered.size && appender_is_idle(at->out))
            send_parcel(at);
}

void couriers_chore(couriers *self)
{
    for (courier **link = &self->all, *at; (at = *link);) {
        if (at->gathered.size || !appender_is_idle(at->out) ||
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
