#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/rpc/methods.h"
#include "daemon/services.h"
#include "proto/rpc/pack.h"

#define TIMEOUTS_MS 500
#define WRITE_STRIDE 16  /* connections between two looks at the clock */
#define FAREWELL_MS 3000 /* for clients to take their last bytes when the daemon stops */

static void send_refusal(rpc_port *port, int fd, const char *cause)
{
    if (port->certificate)
        return;
    filterd_bytes notice = {0};
    pack_notification(&notice, "error", 1);
    outbox_pack_error(&notice, RPC_LIMIT, cause, 0);
    send(fd, notice.data, notice.size, MSG_NOSIGNAL);
    filterd_bytes_free(&notice);
}

static void on_refused(void *context, int fd)
{
    ((rpc_port *)context)->host->stats.connections_refused++;
    send_refusal(context, fd, "the daemon is out of file descriptors");
}

static void on_accepted(void *context, int fd, const struct sockaddr *peer, socklen_t peer_size)
{
    rpc_port *port = context;
    if (server_admit_connection(port->host, "listen")) {
        connection_open(port, fd, peer, peer_size);
        return;
    }
    filterd_error error;
    filterd_error_set(&error, 0, "no room for another connection: max_connections is %zu",
                      port->host->config->max_connections);
    send_refusal(port, fd, error.message);
    transport_close(&(transport){.fd = fd});
}

static void on_resume(uv_idle_t *idle);

/* Thousands of subscribers take several turns, and meanwhile gather more for each write. Those that
 * have a response come first. */
static void write_some(rpc_port *port)
{
    while (port->dirty && port->dirty->answered)
        outbox_write(port->dirty);
    int64_t deadline = 0;
    for (size_t count = 1; port->dirty; count++) {
        outbox_write(port->dirty);
        if (count % WRITE_STRIDE || port->stopping)
            continue;
        deadline = deadline ? deadline : clock_steady() + SERVER_SLICE;
        if (clock_steady() > deadline) {
            uv_idle_start(&port->resume, on_resume);
            return;
        }
    }
}

static void on_turn(void *context)
{
    rpc_port *port = context;
    write_some(port);
    if (port->stopping && !port->connections)
        uv_timer_stop(&port->timeouts);
}

/* Those that stall again join the end of the list, so each gets one try. */
static void on_resume(uv_idle_t *idle)
{
    rpc_port *port = idle->data;
    uv_idle_stop(idle);
    size_t count = 0;
    for (const connection *at = port->stalled; at; at = at->stalled_next)
        count++;
    while (count-- && port->stalled)
        connection_retry(port->stalled);
}

void rpc_port_resume(rpc_port *port)
{
    if (port->stalled)
        uv_idle_start(&port->resume, on_resume);
}

static void on_pressure(void *context, bool paused)
{
    if (!paused)
        rpc_port_resume(context);
}

static void time_out(connection *client)
{
    if (client->leaving)
        connection_close(client);
    else if (!client->link.ready)
        connection_expel(client, RPC_LIMIT, "no TLS handshake within frame_timeout");
    else if (!client->access)
        connection_expel(client, RPC_UNAUTHORIZED, "no token within frame_timeout");
    else
        connection_expel(client, RPC_LIMIT, "a frame was not finished within frame_timeout");
}

static void trim(filterd_bytes *buffer)
{
    if (!buffer->size && buffer->capacity > OUTBOX_IDLE)
        filterd_bytes_free(buffer);
}

static void on_timeouts(uv_timer_t *timer)
{
    rpc_port *port = timer->data;
    for (connection *client = port->connections, *next; client; client = next) {
        next = client->next;
        if (!client->active) {
            trim(&client->in);
            trim(&client->out);
            outbox_init(client);
        }
        /* One that has only shut its sending side may take its time, as long as it reads. */
        bool reading =
            client->leaving && (client->active || client->replies || client->sender.waiting);
        client->active = false;
        if (port->stopping)
            connection_close(client);
        else if (client->deadline && uv_now(timer->loop) >= client->deadline && !reading)
            time_out(client);
    }
    rpc_port_resume(port);
}

static void free_port(void *state)
{
    rpc_port *port = state;
    if (port->certificate)
        gnutls_certificate_free_credentials(port->certificate);
    msgpack_zone_destroy(&port->zone);
    free(port->handlers);
    free(port);
}

static const rpc_handlers **collect_handlers(const server *host)
{
    const rpc_handlers **all = memory_new(1, sizeof(rpc_handlers *));
    for (size_t i = 0, count = 0; host->services[i]; i++) {
        if (host->services[i]->rpc) {
            all = memory_resize(all, count + 2, sizeof(rpc_handlers *));
            all[count++] = host->services[i]->rpc;
            all[count] = NULL;
        }
    }
    return all;
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    gnutls_certificate_credentials_t certificate = NULL;
    if (settings->tls_cert &&
        !transport_load_certificate(settings->tls_cert, settings->tls_key, &certificate, error))
        return false;
    rpc_port *port = *state = memory_new(1, sizeof *port);
    port->host = host;
    port->handlers = collect_handlers(host);
    port->certificate = certificate;
    port->hooks = (server_hooks){.context = port, .turn = on_turn, .pressure = on_pressure};
    if (!msgpack_zone_init(&port->zone, RPC_READ_SIZE))
        abort(); /* as memory.h does */
    server_attach(host, &port->hooks);
    uv_timer_init(host->loop, &port->timeouts);
    uv_idle_init(host->loop, &port->resume);
    port->timeouts.data = port->resume.data = port;

    listener_options options = {.name = "listen",
                                .address = settings->listen,
                                .may_be_public = host->tokens || settings->insecure,
                                .accepted = on_accepted,
                                .refused = on_refused,
                                .context = port};
    port->listener = listener_open(host->loop, &options, error);
    if (port->listener)
        uv_timer_start(&port->timeouts, on_timeouts, TIMEOUTS_MS, TIMEOUTS_MS);
    return port->listener != NULL;
}

static void stop(void *state)
{
    rpc_port *port = state;
    port->stopping = true;
    listener_close(port->listener);
    for (connection *client = port->connections; client; client = client->next)
        connection_leave(client);
    uv_timer_start(&port->timeouts, on_timeouts, FAREWELL_MS, FAREWELL_MS);
}

const server_service rpc_service = {
    .start = start, .stop = stop, .free = free_port, .rpc = &methods_builtin};
