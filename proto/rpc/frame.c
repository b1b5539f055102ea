#include "proto/rpc/frame.h"

#include <msgpack.h>
#include <stdbool.h>

/* Below this byte and from FIRST_NEGATIVE, it holds the value or count. */
#define FIRST_TYPED 0xc0
#define FIRST_NEGATIVE 0xe0
#define NEVER_USED 0xc1

typedef struct {
    uint8_t head;  /* bytes of fixed size, the first included */
    uint8_t width; /* of a big-endian length after the first byte */
    uint8_t items; /* for each unit of that length: 1 in an array, 2 in a map, 0 for bytes */
} format;

static const format formats[FIRST_NEGATIVE - FIRST_TYPED] = {
    {1, 0, 0}, {1, 0, 0}, {1, 0, 0}, {1, 0, 0},              /* nil, unused, false, true */
    {2, 1, 0}, {3, 2, 0}, {5, 4, 0},                         /* bin */
    {3, 1, 0}, {4, 2, 0}, {6, 4, 0},                         /* ext */
    {5, 0, 0}, {9, 0, 0},                                    /* float */
    {2, 0, 0}, {3, 0, 0}, {5, 0, 0}, {9, 0, 0},              /* uint */
    {2, 0, 0}, {3, 0, 0}, {5, 0, 0}, {9, 0, 0},              /* int */
    {3, 0, 0}, {4, 0, 0}, {6, 0, 0}, {10, 0, 0}, {18, 0, 0}, /* fixext */
    {2, 1, 0}, {3, 2, 0}, {5, 4, 0},                         /* str */
    {3, 2, 1}, {5, 4, 1}, {3, 2, 2}, {5, 4, 2},              /* array, map */
};

typedef struct {
    uint64_t size; /* not counting its items */
    uint64_t items;
    bool nests;
} item;

/* False if its length has not all arrived. */
static inline bool measure(const uint8_t *data, size_t size, item *out)
{
    uint8_t first = data[0];
    if (first < 0x80 || first >= FIRST_NEGATIVE) {
        *out = (item){.size = 1};
    } else if (first < 0xa0) {
        *out = (item){1, (first & 0x0fU) << (first < 0x90), true};
    } else if (first < FIRST_TYPED) {
        *out = (item){.size = 1 + (first & 0x1fU)};
    } else {
        format form = formats[first - FIRST_TYPED];
        if (size <= form.width)
            return false;
        uint64_t length = 0;
        for (size_t i = 1; i <= form.width; i++)
            length = length << 8 | data[i];
        *out = (item){form.head + (form.items ? 0 : length), length * form.items, form.items > 0};
    }
    return true;
}

rpc_frame_status rpc_frame_scan(rpc_scanner *scanner, const uint8_t *data, size_t size,
                                size_t max_size, size_t max_depth, size_t *frame_size)
{
    size_t offset = scanner->offset, depth = scanner->depth;
    item next;
    while (offset < size && measure(data + offset, size - offset, &next)) {
        if (data[offset] == NEVER_USED)
            return RPC_FRAME_MALFORMED;
        /* Every item takes a byte at least, so a count that cannot fit is refused at once. */
        if (offset + next.size + next.items > max_size || next.items > UINT32_MAX)
            return RPC_FRAME_TOO_LARGE;
        if (next.nests && (depth >= max_depth || depth >= RPC_MAX_DEPTH))
            return RPC_FRAME_TOO_DEEP;
        if (next.size > size - offset)
            break;
        offset += next.size;
        if (next.items) {
            scanner->left[depth++] = (uint32_t)next.items;
            continue;
        }
        while (depth && --scanner->left[depth - 1] == 0)
            depth--;
        if (!depth) {
            scanner->offset = scanner->depth = 0;
            *frame_size = offset;
            return RPC_FRAME_COMPLETE;
        }
    }
    scanner->offset = offset;
    scanner->depth = depth;
    return RPC_FRAME_PARTIAL;
}

static bool read_call(const msgpack_object *parts, rpc_message *out)
{
    if (parts[0].type != MSGPACK_OBJECT_STR && parts[0].type != MSGPACK_OBJECT_BIN)
        return false;
    out->method = parts[0].via.str;
    out->params =
        parts[1].type == MSGPACK_OBJECT_ARRAY ? parts[1].via.array : (msgpack_object_array){0};
    return parts[1].type == MSGPACK_OBJECT_ARRAY || parts[1].type == MSGPACK_OBJECT_NIL;
}

bool rpc_message_read(msgpack_zone *zone, const uint8_t *frame, size_t size, rpc_message *out)
{
    msgpack_object root;
    msgpack_zone_clear(zone);
    if (msgpack_unpack((const char *)frame, size, NULL, zone, &root) != MSGPACK_UNPACK_SUCCESS ||
        root.type != MSGPACK_OBJECT_ARRAY || root.via.array.size < 3)
        return false;

    const msgpack_object *parts = root.via.array.ptr;
    if (parts[0].type != MSGPACK_OBJECT_POSITIVE_INTEGER || parts[0].via.u64 > RPC_NOTIFICATION)
        return false;
    out->kind = (rpc_kind)parts[0].via.u64;
    out->id = 0;
    if (out->kind == RPC_NOTIFICATION)
        return root.via.array.size == 3 && read_call(parts + 1, out);

    if (root.via.array.size != 4 || parts[1].type != MSGPACK_OBJECT_POSITIVE_INTEGER ||
        parts[1].via.u64 > UINT32_MAX)
        return false;
    out->id = (uint32_t)parts[1].via.u64;
    if (out->kind == RPC_REQUEST)
        return read_call(parts + 2, out);
    out->error = parts[2];
    out->result = parts[3];
    return true;
}
