#include "clients/lib/channel.h"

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

struct channel {
    transport *connection;
    filterd_bytes input, output;
    size_t written; /* of the output */
    rpc_scanner scanner;
    msgpack_zone zone;
    size_t max_frame;
};

typedef struct {
    channel *line;
    bool answered, refused, lasting;
    filterd_error *error;
} greeting;

const char *channel_text(const msgpack_object *map, const char *key, char *out, size_t size)
{
    msgpack_object_str text = {0, ""};
    unpack_str(unpack_key(map, key), &text);
    snprintf(out, size, "%.*s", (int)text.size, text.size ? text.ptr : "");
    return out;
}

int64_t channel_integer(const msgpack_object *map, const char *key)
{
    int64_t value;
    return unpack_int(unpack_key(map, key), &value) ? value : 0;
}

bool channel_decode(channel *line, const uint8_t *frame, size_t size, rpc_message *out)
{
    return rpc_message_read(&line->zone, frame, size, out);
}

static void on_greeting(void *context, const uint8_t *frame, size_t size)
{
    greeting *state = context;
    rpc_message message;
    if (state->refused || !channel_decode(state->line, frame, size, &message))
        return;
    const msgpack_object *problem =
        message.kind == RPC_RESPONSE ? &message.error : unpack_param(message.params, 0);
    char code[32], text[sizeof state->error->message];
    if (*channel_text(problem, "code", code, sizeof code)) {
        filterd_error_set(state->error, 0, "%s",
                          channel_text(problem, "message", text, sizeof text));
        state->refused = true;
        state->lasting = strcmp(code, "unauthorized") == 0;
    } else if (message.kind == RPC_RESPONSE && message.id == STATS_REQUEST) {
        const msgpack_object *limits = unpack_key(&message.result, "limits");
        state->line->max_frame = (size_t)channel_integer(limits, "max_frame");
        state->answered = true;
    }
}

static bool greet(channel *line, const char *token, bool tls, int64_t deadline, bool *lasting,
                  filterd_error *error)
{
    if (token) {
        pack_request(&line->output, AUTH_REQUEST, "auth", 1);
        pack_text(&line->output, token);
    }
    pack_request(&line->output, STATS_REQUEST, "stats", 0);
    greeting state = {.line = line, .error = error};
    filterd_error loss = {.message = "no answer in time"};
    bool moved;
    while (!state.answered && !state.refused && transport_now() < deadline)
        if (!channel_exchange(line, deadline, on_greeting, &state, &moved, &loss))
            break;
    *lasting = state.lasting;
    if (!state.answered && !state.refused)
        return filterd_fail(error, 0, "%s. Is this the daemon's --listen port%s?", loss.message,
                            tls ? "" : ", and does it need TLS");
    return !state.refused;
}

channel *channel_open(const transport_options *options, const char *token, int64_t deadline,
                      bool *lasting, filterd_error *error)
{
    channel *line = memory_new(1, sizeof *line);
    if (!msgpack_zone_init(&line->zone, MSGPACK_ZONE_CHUNK_SIZE))
        abort();
    line->connection = transport_open(options, deadline, lasting, error);
    if (line->connection && greet(line, token, options->tls, deadline, lasting, error))
        return line;
    if (error)
        filterd_error_set(error, 0, "cannot connect to %s: %s", options->address, error->message);
    channel_close(line);
    return NULL;
}

void channel_close(channel *line)
{
    if (!line)
        return;
    transport_close(line->connection);
    filterd_bytes_free(&line->input);
    filterd_bytes_free(&line->output);
    msgpack_zone_destroy(&line->zone);
    free(line);
}

size_t channel_max_frame(const channel *line)
{
    return line->max_frame;
}

filterd_bytes *channel_output(channel *line)
{
    return &line->output;
}

static void drop_front(filterd_bytes *buffer, size_t size)
{
    if (size)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer->size -= size;
}

static bool write_output(channel *line, bool *moved, filterd_error *error)
{
    filterd_bytes *output = &line->output;
    if (output->failed)
        return filterd_fail(error, 0, "out of memory");
    ssize_t size = 1;
    while (size > 0 && line->written < output->size) {
        size = transport_write(line->connection, output->data + line->written,
                               output->size - line->written, error);
        line->written += size > 0 ? (size_t)size : 0;
        *moved |= size > 0;
    }
    /* Moving the rest only once half is written keeps a long queue linear in cost. */
    if (line->written >= output->size / 2) {
        drop_front(output, line->written);
        line->written = 0;
    }
    return size >= 0;
}

bool channel_write(channel *line, filterd_error *error)
{
    bool moved = false;
    return write_output(line, &moved, error);
}

static bool read_input(channel *line, channel_handler *handler, void *context, bool *moved,
                       filterd_error *error)
{
    filterd_bytes *input = &line->input;
    uint8_t *room = filterd_bytes_reserve(input, READ_SIZE);
    if (!room)
        return filterd_fail(error, 0, "out of memory");
    ssize_t arrived = transport_read(line->connection, room, READ_SIZE, error);
    if (arrived <= 0)
        return arrived == 0;
    *moved = true;
    input->size += (size_t)arrived;

    size_t used = 0, size;
    rpc_frame_status status = RPC_FRAME_PARTIAL;
    while (used < input->size &&
           (status = rpc_frame_scan(&line->scanner, input->data + used, input->size - used,
                                    MAX_INCOMING_FRAME, RPC_MAX_DEPTH, &size)) ==
               RPC_FRAME_COMPLETE) {
        handler(context, input->data + used, size);
        used += size;
    }
    drop_front(input, used);
    return status == RPC_FRAME_COMPLETE || status == RPC_FRAME_PARTIAL ||
           filterd_fail(error, 0, "the answer is not MessagePack-RPC");
}

bool channel_exchange(channel *line, int64_t deadline, channel_handler *handler, void *context,
                      bool *moved, filterd_error *error)
{
    *moved = false;
    /* Even after a failed write, what has arrived may say why the daemon closed. */
    bool written = write_output(line, moved, error);
    short events = line->output.size ? POLLIN | POLLOUT : POLLIN;
    if (written && deadline > transport_now() &&
        !(transport_wait(line->connection, events, deadline) & POLLIN))
        return true;
    return read_input(line, handler, context, moved, error) && written;
}
