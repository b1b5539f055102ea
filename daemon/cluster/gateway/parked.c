#include "daemon/cluster/gateway/parked.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"

typedef struct parked_tick {
    hub_tick tick; /* first, so that the caller can free it */
    stream_id id;
    struct parked_tick *prev, *next;
    char data[]; /* the values, the id's source and the name */
} parked_tick;

void parked_add(parked_ticks *self, server *host, const hub_model *model, const hub_tick *tick)
{
    size_t size = hub_tick_copy_size(tick);
    parked_tick *kept = memory_new(1, sizeof *kept + size + tick->stream_size);
    kept->tick = hub_tick_copy(tick, &kept->id, kept->data);
    kept->tick.stream = memcpy(kept->data + size, tick->stream, tick->stream_size);
    kept->tick.sender = hub_nobody(host->hub);
    kept->tick.known = NULL;
    kept->tick.arrived = clock_wall();
    if (!self->ticks)
        self->fields = wire_fields_digest(model->model);
    DL_APPEND(self->ticks, kept);
    host->stats.waiting++;
}

hub_tick *parked_take(parked_ticks *self, server *host, const wire_model *version)
{
    for (parked_tick *first; (first = self->ticks); free(first)) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): each is unlinked before it is freed
        DL_DELETE(self->ticks, first);
        host->stats.waiting--;
        if (!version->serving || version->fields == self->fields)
            return &first->tick;
        hub_refuse(host->hub, &first->tick, RPC_BAD_VALUES,
                   "its model came back with other fields");
    }
    return NULL;
}
