#include "clients/lib/outbox.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>
#include <xxhash.h>

#include "clients/lib/connection.h"
#include "core/base/memory.h"
#include "proto/rpc/pack.h"

enum {
    NAME_SLOTS = 2 * OUTBOX_BATCH_TICKS, /* half full at most */
    BATCH_BYTES = 256 << 10,             /* a wide model's batch still fits a cache */
    FRAME_OVERHEAD = 128,                /* headers, the method and the source */
    TICK_OVERHEAD = 25,                  /* index, time, id and a name's header */
};

typedef struct batch {
    struct batch *prev, *next;
    uint32_t request;
    size_t ticks;
    size_t settled; /* the first so many ticks have had their final answer, and are counted */
    size_t ids_at;  /* where the ids lie in the frame */
    filterd_bytes frame;
    uint8_t refused[]; /* a bit for each tick that is counted so */
} batch;

typedef struct {
    uint32_t at, size; /* of the name's text in `names` */
} name_place;

struct outbox {
    char *source;
    batch *closed, *unanswered; /* the list, and its first batch with a tick that is not settled */
    size_t closed_size;

    /* The open batch. */
    size_t ticks, fields, size, name_count;
    filterd_bytes names, values;
    uint32_t index[OUTBOX_BATCH_TICKS];
    int64_t times[OUTBOX_BATCH_TICKS], ids[OUTBOX_BATCH_TICKS];
    name_place places[OUTBOX_BATCH_TICKS];
    uint16_t slots[NAME_SLOTS]; /* a name's number plus 1, by hash */
};

outbox *outbox_new(const char *source)
{
    outbox *box = memory_new(1, sizeof *box);
    box->source = memory_strdup(source);
    return box;
}

static void forget_first(outbox *box)
{
    batch *first = box->closed;
    if (box->unanswered == first)
        box->unanswered = first->next;
    box->closed = first->next;
    if (box->closed)
        box->closed->prev = first->prev;
    box->closed_size -= first->frame.size;
    filterd_bytes_free(&first->frame);
    free(first);
}

void outbox_free(outbox *box)
{
    while (box->closed)
        forget_first(box);
    filterd_bytes_free(&box->names);
    filterd_bytes_free(&box->values);
    free(box->source);
    free(box);
}

/* The outbox's size is limited, so it aborts if memory runs out, as memory_new() does. */
static void require_memory(const filterd_bytes *buffer)
{
    if (buffer->failed)
        abort();
}

bool outbox_fits(const outbox *box, size_t name_size, size_t count, size_t max_frame)
{
    size_t size = FRAME_OVERHEAD + box->size + TICK_OVERHEAD + name_size + count * sizeof(double);
    return size <= max_frame && size <= BATCH_BYTES && box->ticks < OUTBOX_BATCH_TICKS &&
           (box->ticks == 0 || count == box->fields);
}

static uint32_t name_number(outbox *box, const char *name, size_t size)
{
    size_t slot = XXH3_64bits(name, size) % NAME_SLOTS;
    for (; box->slots[slot]; slot = (slot + 1) % NAME_SLOTS) {
        name_place known = box->places[box->slots[slot] - 1];
        if (known.size == size && memcmp(box->names.data + known.at, name, size) == 0)
            return box->slots[slot] - 1U;
    }
    pack_str(&box->names, name, size);
    require_memory(&box->names);
    box->size += size;
    box->places[box->name_count++] = (name_place){box->names.size - size, size};
    box->slots[slot] = (uint16_t)box->name_count;
    return box->name_count - 1;
}

void outbox_add(outbox *box, const char *stream, size_t name_size, int64_t t, const double *values,
                size_t count, int64_t id)
{
    box->index[box->ticks] = name_number(box, stream, name_size);
    box->times[box->ticks] = t;
    box->ids[box->ticks++] = id;
    box->fields = count;
    box->size += TICK_OVERHEAD + count * sizeof *values;
    filterd_bytes_append(&box->values, values, count * sizeof *values);
    require_memory(&box->values);
}

const filterd_bytes *outbox_seal(outbox *box, uint32_t request)
{
    size_t ticks = box->ticks;
    if (ticks == 0)
        return NULL;
    batch *sealed = memory_new(1, sizeof *sealed + (ticks + 7) / 8);
    *sealed = (batch){.request = request, .ticks = ticks};
    filterd_bytes *frame = &sealed->frame;
    pack_request(frame, request, "ticks", 6);
    pack_array(frame, box->name_count);
    filterd_bytes_append(frame, box->names.data, box->names.size);
    pack_bin(frame, box->index, ticks * sizeof *box->index);
    pack_bin(frame, box->times, ticks * sizeof *box->times);
    pack_bin(frame, box->values.data, box->values.size);
    pack_array(frame, 2);
    pack_text(frame, box->source);
    pack_bin(frame, box->ids, ticks * sizeof *box->ids);
    sealed->ids_at = frame->size - ticks * sizeof *box->ids;
    pack_uint(frame, OUTBOX_BATCH_TICKS);
    require_memory(frame);

    DL_APPEND(box->closed, sealed);
    if (!box->unanswered)
        box->unanswered = sealed;
    box->closed_size += frame->size;
    box->ticks = box->size = box->name_count = box->names.size = box->values.size = 0;
    memset(box->slots, 0, sizeof box->slots);
    return frame;
}

size_t outbox_size(const outbox *box)
{
    return box->closed_size;
}

void outbox_resend(const outbox *box, filterd_bytes *out)
{
    for (const batch *kept = box->closed; kept; kept = kept->next)
        filterd_bytes_append(out, kept->frame.data, kept->frame.size);
}

static void report_refusal(const batch *answered, const msgpack_object *problem, size_t index,
                           const filterd_client_options *handlers)
{
    if (!handlers->on_refusal)
        return;
    char stream[1024], code[32], message[sizeof(filterd_error)];
    filterd_refusal refusal = {.t = map_integer(problem, "t"),
                               .stream = map_text(problem, "stream", stream, sizeof stream),
                               .code = map_text(problem, "code", code, sizeof code),
                               .message = map_text(problem, "message", message, sizeof message)};
    memcpy(&refusal.id, answered->frame.data + answered->ids_at + index * sizeof refusal.id,
           sizeof refusal.id);
    handlers->on_refusal(handlers->context, &refusal);
}

static msgpack_object_array listed_errors(const rpc_message *response)
{
    const msgpack_object *errors = unpack_key(&response->result, "errors");
    return errors && errors->type == MSGPACK_OBJECT_ARRAY ? errors->via.array
                                                          : (msgpack_object_array){0};
}

static bool is_passing(const msgpack_object *problem)
{
    const msgpack_object *retry = unpack_key(problem, "retry");
    return retry && retry->type == MSGPACK_OBJECT_BOOLEAN && retry->via.boolean;
}

const msgpack_object *outbox_passing_refusal(const rpc_message *response)
{
    msgpack_object_array errors = listed_errors(response);
    for (size_t i = 0; i < errors.size; i++)
        if (is_passing(&errors.ptr[i]))
            return &errors.ptr[i];
    return is_passing(&response->error) ? &response->error : NULL;
}

/* False if it was marked already. */
static bool mark_refused(batch *answered, size_t index)
{
    bool was = answered->refused[index / 8] >> index % 8 & 1;
    answered->refused[index / 8] |= 1U << index % 8;
    return !was;
}

/* A daemon may lose a tick in a crash, and then refuse it for good when it is sent again. Returns
 * how many of the batch's settled ticks this answer takes back. */
static size_t take_back(batch *answered, const rpc_message *response,
                        const filterd_client_options *handlers)
{
    size_t count = 0;
    for (size_t i = 0; response->error.type != MSGPACK_OBJECT_NIL && i < answered->settled; i++)
        count += mark_refused(answered, i);
    msgpack_object_array errors = listed_errors(response);
    for (size_t i = 0; i < errors.size; i++) {
        size_t index = (size_t)map_integer(&errors.ptr[i], "index");
        if (index < answered->settled && !is_passing(&errors.ptr[i]) &&
            mark_refused(answered, index)) {
            count++;
            report_refusal(answered, &errors.ptr[i], index, handlers);
        }
    }
    return count;
}

static bool recount(outbox *box, const rpc_message *response,
                    const filterd_client_options *handlers, filterd_client_counts *counts)
{
    bool refuses = response->error.type != MSGPACK_OBJECT_NIL || listed_errors(response).size;
    batch *answered = refuses ? box->closed : NULL;
    while (answered && answered->request != response->id)
        answered = answered->next;
    size_t count = answered ? take_back(answered, response, handlers) : 0;
    size_t accepted = MIN(count, counts->accepted);
    counts->accepted -= accepted;
    counts->duplicate -= count - accepted;
    counts->refused += count;
    return count > 0;
}

bool outbox_answer(outbox *box, const rpc_message *response, const filterd_client_options *handlers,
                   filterd_client_counts *counts)
{
    batch *answered = box->unanswered;
    if (is_passing(&response->error))
        return false;
    bool recounted = recount(box, response, handlers, counts);
    if (!answered || answered->request != response->id)
        return recounted;
    /* This answer settles the ticks from `first` up to the first passing refusal. */
    const msgpack_object *passing = outbox_passing_refusal(response);
    size_t first = answered->settled;
    size_t end = passing ? (size_t)map_integer(passing, "index") : answered->ticks;
    if (end <= first || end > answered->ticks)
        return recounted;
    answered->settled = end;
    if (!passing)
        box->unanswered = answered->next;

    size_t refused = 0;
    for (size_t i = first; response->error.type != MSGPACK_OBJECT_NIL && i < end; i++)
        refused += mark_refused(answered, i);
    msgpack_object_array errors = listed_errors(response);
    for (size_t i = 0; i < errors.size; i++) {
        size_t index = (size_t)map_integer(&errors.ptr[i], "index");
        if (index >= first && index < end && mark_refused(answered, index)) {
            refused++;
            report_refusal(answered, &errors.ptr[i], index, handlers);
        }
    }
    size_t taken = end - first - refused;
    size_t accepted = MIN(taken, (size_t)map_integer(&response->result, "accepted"));
    counts->refused += refused;
    counts->accepted += accepted;
    counts->duplicate += taken - accepted;
    return true;
}

void outbox_confirm(outbox *box, uint32_t sync_request, filterd_client_counts *counts)
{
    /* Request numbers wrap around, so they are compared by their difference. */
    while (box->closed && (int32_t)(sync_request - box->closed->request) > 0) {
        counts->confirmed += box->closed->ticks;
        forget_first(box);
    }
}
