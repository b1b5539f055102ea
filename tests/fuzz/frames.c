/* RPC frames. A trickle of bytes gives the same frames as all at once, and what the scanner passes
 * is safe to hand to msgpack-c. */
#include "proto/rpc/frame.h"
#include "proto/rpc/json.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    while (size) {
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
