#include "clients/lib/connection.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/rpc/pack.h"

#define READ_SIZE ((size_t)256 << 10)
#define MAX_INCOMING_FRAME ((size_t)1 << 30) /* `smooth` of a large model is the largest answer */

enum {
    AUTH_REQUEST,
    STATS_REQUEST
};

struct connection {
    transport *socket;
    filterd_bytes input, output;
    size_t written; /* of the output */
    rpc_scanner scanner;
    msgpack_zone zone;
    size_t max_frame;
};

typedef struct {
    connection *conn;
    bool answered, refused, lasting;
    filterd_error *error;
} greeting;

const char *map_text(const msgpack_object *map, const char *key, char *out, size_t size)
{
    msgpack_object_str text = {0, ""};
    unpack_str(unpack_key(map, key), &text);
    snprintf(out, size, "%.*s", (int)text.size, text.size ? text.ptr : "");
    return out;
}

int64_t map_integer(const msgpack_object *map, const char *key)
{
    int64_t value;
    return unpack_int(unpack_key(map, key), &value) ? value : 0;
}

bool connection_decode(connection *conn, const uint8_t *frame, size_t size, rpc_message *out)
{
    return rpc_message_read(&conn->zone, frame, size, out);
}

static void on_greeting(void *context, const uint8_t *frame, size_t size)
{
    greeting *state = context;
    rpc_message message;
    if (state->refused || !connection_decode(state->conn, frame, size, &message))
        return;
    const msgpack_object *problem =
        message.kind == RPC_RESPONSE ? &message.error : unpack_param(message.params, 0);
    char code[32], text[sizeof state->error->message];
    if (*map_text(problem, "code", code, sizeof code)) {
        filterd_error_set(state->error, 0, "%s", map_text(problem, "message", text, sizeof text));
        state->refused = true;
        state->lasting = strcmp(code, "unauthorized") == 0;
    } else if (message.kind == RPC_RESPONSE && message.id == STATS_REQUEST) {
        const msgpack_object *limits = unpack_key(&message.result, "limits");
        state->conn->max_frame = (size_t)map_integer(limits, "max_frame");
        state->answered = true;
    }
}

static bool greet(connection *conn, const char *token, bool tls, int64_t deadline, bool *lasting,
                  filterd_error *error)
{
    if (token) {
        pack_request(&conn->output, AUTH_REQUEST, "auth", 1);
        pack_text(&conn->output, token);
    }
    pack_request(&conn->output, STATS_REQUEST, "stats", 0);
    greeting state = {.conn = conn, .error = error};
    filterd_error loss = {.message = "no answer in time"};
    bool moved;
    while (!state.answered && !state.refused && transport_now() < deadline)
        if (!connection_exchange(conn, deadline, on_greeting, &state, &moved, &loss))
            break;
    *lasting = state.lasting;
    if (!state.answered && !state.refused)
        return filterd_fail(error, 0, "%s. Is this the daemon's --listen port%s?", loss.message,
                            tls ? "" : ", and does it need TLS");
    return !state.refused;
}

connection *connection_open(const transport_options *options, const char *token, int64_t deadline,
                            bool *lasting, filterd_error *error)
{
    connection *conn = memory_new(1, sizeof *conn);
    if (!msgpack_zone_init(&conn->zone, MSGPACK_ZONE_CHUNK_SIZE))
        abort();
    conn->socket = transport_open(options, deadline, lasting, error);
    if (conn->socket && greet(conn, token, options->tls, deadline, lasting, error))
        return conn;
    if (error)
        filterd_error_set(error, 0, "cannot connect to %s: %s", options->address, error->message);
    connection_close(conn);
    return NULL;
}

void connection_close(connection *conn)
{
    if (!conn)
        return;
    transport_close(conn->socket);
    filterd_bytes_free(&conn->input);
    filterd_bytes_free(&conn->output);
    msgpack_zone_destroy(&conn->zone);
    free(conn);
}

size_t connection_max_frame(const connection *conn)
{
    return conn->max_frame;
}

filterd_bytes *connection_output(connection *conn)
{
    return &conn->output;
}

static void drop_front(filterd_bytes *buffer, size_t size)
{
    if (size)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer->size -= size;
}

static bool write_output(connection *conn, bool *moved, filterd_error *error)
{
    filterd_bytes *output = &conn->output;
    if (output->failed)
        return filterd_fail(error, 0, "out of memory");
    ssize_t size = 1;
    while (size > 0 && conn->written < output->size) {
        size = transport_write(conn->socket, output->data + conn->written,
                               output->size - conn->written, error);
        conn->written += size > 0 ? (size_t)size : 0;
        *moved |= size > 0;
    }
    /* Moving the rest only once half is written keeps a long queue linear in cost. */
    if (conn->written >= output->size / 2) {
        drop_front(output, conn->written);
        conn->written = 0;
    }
    return size >= 0;
}

bool connection_write(connection *conn, filterd_error *error)
{
    bool moved = false;
    return write_output(conn, &moved, error);
}

static bool read_input(connection *conn, connection_handler *handler, void *context, bool *moved,
                       filterd_error *error)
{
    filterd_bytes *input = &conn->input;
    uint8_t *room = filterd_bytes_reserve(input, READ_SIZE);
    if (!room)
        return filterd_fail(error, 0, "out of memory");
    ssize_t arrived = transport_read(conn->socket, room, READ_SIZE, error);
    if (arrived <= 0)
        return arrived == 0;
    *moved = true;
    input->size += (size_t)arrived;

    size_t used = 0, size;
    rpc_frame_status status = RPC_FRAME_PARTIAL;
    while (used < input->size &&
           (status = rpc_frame_scan(&conn->scanner, input->data + used, input->size - used,
                                    MAX_INCOMING_FRAME, RPC_MAX_DEPTH, &size)) ==
               RPC_FRAME_COMPLETE) {
        handler(context, input->data + used, size);
        used += size;
    }
    drop_front(input, used);
    return status == RPC_FRAME_COMPLETE || status == RPC_FRAME_PARTIAL ||
           filterd_fail(error, 0, "the answer is not MessagePack-RPC");
}

bool connection_exchange(connection *conn, int64_t deadline, connection_handler *handler,
                         void *context, bool *moved, filterd_error *error)
{
    *moved = false;
    /* Even after a failed write, what has arrived may say why the daemon closed. */
    bool written = write_output(conn, moved, error);
    short events = conn->output.size ? POLLIN | POLLOUT : POLLIN;
    if (written && deadline > transport_now() &&
        !(transport_wait(conn->socket, events, deadline) & POLLIN))
        return true;
    return read_input(conn, handler, context, moved, error) && written;
}
