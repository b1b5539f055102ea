#include "proto/cluster/fragments.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"

typedef struct fragments_parcel {
    uint64_t sender, number, position;
    filterd_bytes bytes;
    struct fragments_parcel *prev, *next;
} partial;

filterd_bytes fragments_cut(fragment_head *head, bytes_reader parcel)
{
    size_t left = parcel.size - head->offset, size = left < FRAGMENT_SIZE ? left : FRAGMENT_SIZE;
    head->size = parcel.size;
    filterd_bytes message = {0};
    uint8_t *room = wire_add(&message, sizeof *head + size);
    memcpy(mempcpy(room, head, sizeof *head), parcel.data + head->offset, size);
    head->offset += size;
    return message;
}

static void drop(fragments *self, partial *gone)
{
    DL_DELETE(self->parcels, gone);
    self->count--;
    self->finished = NULL;
    filterd_bytes_free(&gone->bytes);
    free(gone);
}

static partial *parcel_of(fragments *self, const fragment_head *head, uint64_t position)
{
    partial *found;
    DL_SEARCH_SCALAR(self->parcels, found, sender, head->sender);
    if (!found && !head->offset) {
        if (self->count >= self->limit)
            drop(self, self->parcels);
        found = memory_new(1, sizeof *found);
        found->sender = head->sender;
        DL_APPEND(self->parcels, found);
        self->count++;
    }
    if (found && found->number < head->parcel) {
        found->number = head->parcel;
        found->position = position;
        found->bytes.size = 0;
    }
    return found && found->number == head->parcel ? found : NULL;
}

bool fragments_add(fragments *self, bytes_reader message, uint64_t position, bytes_reader *parcel)
{
    if (self->finished)
        drop(self, self->finished);
    *parcel = (bytes_reader){0};
    fragment_head head = {0};
    bytes_read(&message, &head, sizeof head);
    if (!head.format || head.format > WIRE_LOG_FORMAT)
        return false;
    self->format = head.format;
    if (message.size == head.size) {
        *parcel = message;
        return true;
    }
    partial *whole = parcel_of(self, &head, position);
    if (whole && head.offset == whole->bytes.size)
        memcpy(wire_add(&whole->bytes, message.size), message.data, message.size);
    if (whole && whole->bytes.size >= head.size) {
        self->finished = whole;
        *parcel = wire_reader(&whole->bytes);
    }
    return true;
}

filterd_bytes fragments_take(fragments *self)
{
    filterd_bytes taken = {0};
    if (self->finished) {
        taken = self->finished->bytes;
        self->finished->bytes = (filterd_bytes){0};
    }
    return taken;
}

uint64_t fragments_clear(fragments *self)
{
    uint64_t earliest = UINT64_MAX;
    for (; self->parcels; drop(self, self->parcels))
        earliest = self->parcels->position < earliest ? self->parcels->position : earliest;
    return earliest;
}
