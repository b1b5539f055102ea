/* RPC frames. A trickle of bytes gives the same frames as all at once, and what the scanner passes
 * is safe to hand to msgpack-c. */
#include <math.h>

#include "proto/rpc/frame.h"
#include "proto/rpc/json.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/packed.h"
#include "proto/rpc/tick.h"
#include "tests/fuzz/fuzz.h"

#define MAX_FRAME 2048
#define MAX_DEPTH 8

static void read_param(const msgpack_object *param)
{
    int64_t integer;
    double real;
    msgpack_object_str text;
    filterd_error error;
    filterd_bytes json = {0};
    unpack_int(param, &integer);
    unpack_time(param, &integer);
    unpack_real(param, &real);
    unpack_key(param, "from");
    if (unpack_str(param, &text)) {
        char quoted[NAMES_QUOTE_SIZE];
        names_quote(text.ptr, text.size, quoted);
        bool pattern = names_check_pattern(text.ptr, text.size, &error);
        if (names_check_stream(text.ptr, text.size, &error)) {
            char *name = strndup(text.ptr, text.size);
            fuzz_require(pattern && name && names_match(name, name) && names_match(">", name));
            free(name);
        }
    }
    rpc_json_write(&json, param);
    filterd_bytes_free(&json);
}

static rpc_frame_status scan(const uint8_t *data, size_t size, size_t first, size_t *frame_size)
{
    rpc_scanner scanner = {0};
    rpc_frame_status status = RPC_FRAME_PARTIAL;
    for (size_t known = first; status == RPC_FRAME_PARTIAL && known <= size; known++)
        status = rpc_frame_scan(&scanner, data, known, MAX_FRAME, MAX_DEPTH, frame_size);
    return status;
}

/* What the short cut takes, the general reader takes too, and for the same tick. */
static void compare_short_cut(msgpack_zone *zone, const uint8_t *data, size_t size)
{
    rpc_plain_tick tick;
    size_t taken = rpc_tick_read(data, size, &tick), whole = 0;
    if (!taken)
        return;
    rpc_message message;
    fuzz_require(scan(data, size, size, &whole) == RPC_FRAME_COMPLETE && whole == taken &&
                 rpc_message_read(zone, data, whole, &message) &&
                 message.kind == RPC_NOTIFICATION && unpack_equals(message.method, "tick") &&
                 message.params.size >= 3);
    const msgpack_object *params = message.params.ptr;
    msgpack_object_str stream;
    int64_t t = RPC_NOW;
    fuzz_require(unpack_str(&params[0], &stream) && stream.ptr == tick.stream &&
                 stream.size == tick.stream_size);
    fuzz_require((params[1].type == MSGPACK_OBJECT_NIL || unpack_time(&params[1], &t)) &&
                 t == tick.t);
    fuzz_require(params[2].type == MSGPACK_OBJECT_ARRAY &&
                 params[2].via.array.size == tick.value_count);
    for (size_t i = 0; i < tick.value_count; i++) {
        double value;
        if (unpack_real(&params[2].via.array.ptr[i], &value))
            fuzz_require(value == tick.values[i] || (isnan(value) && isnan(tick.values[i])));
    }
    const msgpack_object *id = unpack_param(message.params, 3);
    int64_t number;
    fuzz_require(!id == !tick.source);
    if (id && id->type == MSGPACK_OBJECT_ARRAY)
        id = &id->via.array.ptr[1];
    fuzz_require(!id || (unpack_int(id, &number) && number == tick.id));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    while (size) {
        compare_short_cut(zone, data, size);
        size_t whole = 0, trickled = 0;
        bool complete = scan(data, size, size, &whole) == RPC_FRAME_COMPLETE;
        fuzz_require(complete == (scan(data, size, 1, &trickled) == RPC_FRAME_COMPLETE));
        if (!complete)
            break;
        fuzz_require(whole == trickled && whole > 0 && whole <= size && whole <= MAX_FRAME);
        rpc_message message;
        if (rpc_message_read(zone, data, whole, &message) && message.kind != RPC_RESPONSE)
            for (size_t i = 0; i < message.params.size; i++)
                read_param(&message.params.ptr[i]);
        data += whole;
        size -= whole;
    }
    msgpack_zone_free(zone);
    return 0;
}
