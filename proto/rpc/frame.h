/* Finds where a MessagePack frame ends, and refuses one that is too large or too deep, before
 * msgpack-c allocates what its headers claim. */
#pragma once

#include <msgpack/object.h>
#include <stdint.h>

#define RPC_MAX_DEPTH 32 /* msgpack-c's own limit */

typedef enum {
    RPC_FRAME_COMPLETE,
    RPC_FRAME_PARTIAL,
    RPC_FRAME_TOO_LARGE,
    RPC_FRAME_TOO_DEEP,
    RPC_FRAME_MALFORMED,
} rpc_frame_status;

/* Starts as {0}. Remembers how far a partial frame was read, so that a trickle costs no more. */
typedef struct {
    size_t offset, depth;
    uint32_t left[RPC_MAX_DEPTH]; /* items still to come in each open array or map */
} rpc_scanner;

/* data holds all that has arrived from the frame's first byte on; it may move between calls.
 * On RPC_FRAME_COMPLETE, *frame_size is set and the scanner is ready for the next frame. */
rpc_frame_status rpc_frame_scan(rpc_scanner *scanner, const uint8_t *data, size_t size,
                                size_t max_size, size_t max_depth, size_t *frame_size);

typedef enum {
    RPC_REQUEST,
    RPC_RESPONSE,
    RPC_NOTIFICATION
} rpc_kind;

typedef struct {
    rpc_kind kind;
    uint32_t id;                  /* request, response */
    msgpack_object_str method;    /* request, notification */
    msgpack_object_array params;  /* likewise */
    msgpack_object error, result; /* response */
} rpc_message;

/* Reads a frame that was scanned whole, after clearing the zone. The message points into both.
 * False if it is no MessagePack-RPC message. */
bool rpc_message_read(msgpack_zone *zone, const uint8_t *frame, size_t size, rpc_message *out);
