#include "clients/lib/session.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

#include "core/base/duration.h"
#include "proto/rpc/json.h"
#include "proto/rpc/pack.h"

#define FIRST_PAUSE (DURATION_SECOND / 50) /* between tries during an outage; it doubles */
#define LONGEST_PAUSE DURATION_SECOND
#define CONNECT_SECONDS 10.0
#define CENTURY_SECONDS 3e9

/* A sync costs the daemon a disk flush, so the client asks only after this much, or this long. */
#define SYNC_BYTES ((size_t)4 << 20)
#define SYNC_INTERVAL DURATION_SECOND

int64_t session_deadline(double seconds)
{
    return transport_now() + (int64_t)(fmin(fmax(seconds, 0), CENTURY_SECONDS) * DURATION_SECOND);
}

bool session_enter(filterd_client *client, filterd_error *error)
{
    client->code[0] = '\0';
    return !client->handling || filterd_fail(error, 0, "a handler cannot call its own client");
}

static void notify(const filterd_client *client, const filterd_error *notice)
{
    if (client->options.on_notice)
        client->options.on_notice(client->options.context, notice->message);
}

static void fail_with(filterd_client *client, const msgpack_object *problem)
{
    if (client->failed)
        return;
    client->failed = true;
    map_text(problem, "code", client->code, sizeof client->code);
    map_text(problem, "message", client->failure.message, sizeof client->failure.message);
}

static void fail_as_malformed(filterd_client *client)
{
    client->failed = true;
    filterd_error_set(&client->failure, 0, "%s sent a malformed message", client->options.address);
}

/* Sets the time of the next try, after a failure. False if it is time to give up instead. */
static bool back_off(backoff *wait, double patience)
{
    if (wait->last_try || patience < 0) {
        *wait = (backoff){0};
        return false;
    }
    if (!wait->give_up_at)
        wait->give_up_at = session_deadline(patience);
    wait->pause = MIN(MAX(2 * wait->pause, FIRST_PAUSE), LONGEST_PAUSE);
    wait->next_try = transport_now() + wait->pause;
    return true;
}

/* False until the next try is due. */
static bool begin_try(backoff *wait)
{
    int64_t now = transport_now();
    wait->last_try = wait->give_up_at && now >= wait->give_up_at;
    return now >= wait->next_try;
}

static void pause_ticks(filterd_client *client, const msgpack_object *cause)
{
    if (client->flow != SESSION_FLOWING)
        return;
    client->flow = SESSION_PAUSED;
    client->syncing = false;
    bool first = !client->resending.give_up_at;
    if (!back_off(&client->resending, client->options.reconnect)) {
        fail_with(client, cause);
    } else if (first) {
        char text[sizeof client->failure.message];
        filterd_error notice;
        filterd_error_set(&notice, 0, "%s; keeping the ticks, and trying again",
                          map_text(cause, "message", text, sizeof text));
        notify(client, &notice);
    }
}

void session_confirm(filterd_client *client, uint32_t sync_request)
{
    outbox_confirm(client->box, sync_request, &client->counts);
    client->resending = (backoff){0};
}

static void on_response(filterd_client *client, const rpc_message *response)
{
    if (client->flow == SESSION_RESUMING && response->id == client->resume_request)
        client->flow = SESSION_FLOWING;
    bool expected = client->flow == SESSION_FLOWING &&
                    outbox_answer(client->box, response, &client->options, &client->counts);
    if (expected)
        client->resending = (backoff){0};
    const msgpack_object *passing = outbox_passing_refusal(response);
    if (passing)
        pause_ticks(client, passing);

    bool refused = response->error.type != MSGPACK_OBJECT_NIL;
    if (client->syncing && response->id == client->sync_request) {
        expected = true;
        client->syncing = false;
        if (!refused)
            session_confirm(client, response->id);
    }
    if (client->call.waiting && response->id == client->call.request &&
        !(passing && client->call.in_order)) {
        expected = true;
        client->call.waiting = false;
        client->call.result.size = 0;
        rpc_json_write(&client->call.result, &response->result);
        filterd_bytes_append(&client->call.result, "", 1);
    }
    for (subscription *each = client->subscriptions; each; each = each->next)
        if (!each->remote && response->id == each->request) {
            expected = true;
            unpack_int(&response->result, &each->remote);
        }
    if (expected && refused)
        fail_with(client, &response->error);
}

/* The subscription that a notification's first param names; NULL if it has been ended. */
static subscription *addressee(const filterd_client *client, msgpack_object_array params)
{
    int64_t remote = 0;
    unpack_int(unpack_param(params, 0), &remote);
    subscription *found = client->subscriptions;
    while (found && found->remote != remote)
        found = found->next;
    return found;
}

static void on_estimates(filterd_client *client, msgpack_object_array params)
{
    subscription *found = addressee(client, params);
    if (found && !subscription_deliver(found, params, &client->options))
        fail_as_malformed(client);
}

static void on_cursor(filterd_client *client, msgpack_object_array params)
{
    subscription *found = addressee(client, params);
    int64_t cursor;
    if (found && unpack_int(unpack_param(params, 1), &cursor))
        subscription_advance(found, (uint64_t)cursor);
}

static void on_event(filterd_client *client, const msgpack_object *event)
{
    if (!event || !client->options.on_event)
        return;
    filterd_bytes json = {0};
    rpc_json_write(&json, event);
    filterd_bytes_append(&json, "", 1);
    if (!json.failed)
        client->options.on_event(client->options.context, (const char *)json.data);
    filterd_bytes_free(&json);
}

static void on_dropped(filterd_client *client, msgpack_object_array params)
{
    int64_t count = 0;
    unpack_int(unpack_param(params, 1), &count);
    client->counts.dropped += (uint64_t)count;
    filterd_error notice;
    filterd_error_set(&notice, 0, "fell behind, and lost %" PRId64 " estimates", count);
    notify(client, &notice);
}

static void on_frame(void *context, const uint8_t *frame, size_t size)
{
    filterd_client *client = context;
    rpc_message message;
    if (!connection_decode(client->conn, frame, size, &message) || message.kind == RPC_REQUEST)
        fail_as_malformed(client);
    else if (message.kind == RPC_RESPONSE)
        on_response(client, &message);
    else if (unpack_equals(message.method, "estimates"))
        on_estimates(client, message.params);
    else if (unpack_equals(message.method, "cursor"))
        on_cursor(client, message.params);
    else if (unpack_equals(message.method, "event"))
        on_event(client, unpack_param(message.params, 0));
    else if (unpack_equals(message.method, "dropped"))
        on_dropped(client, message.params);
    else if (unpack_equals(message.method, "error"))
        fail_with(client, unpack_param(message.params, 0));
}

static void queue(filterd_client *client, const filterd_bytes *frame)
{
    if (client->conn)
        filterd_bytes_append(connection_output(client->conn), frame->data, frame->size);
}

/* An older daemon answers `resume` with an error. That is ignored: it never asks for a resend. */
static void resend_ticks(filterd_client *client)
{
    client->flow = SESSION_RESUMING;
    client->resume_request = ++client->last_request;
    pack_request(connection_output(client->conn), client->resume_request, "resume", 0);
    outbox_resend(client->box, connection_output(client->conn));
}

bool session_connect(filterd_client *client, bool *lasting, filterd_error *error)
{
    const filterd_client_options *options = &client->options;
    transport_options place = {options->address, options->tls, options->ca_file};
    int64_t deadline = session_deadline(fmin(options->timeout, CONNECT_SECONDS));
    client->conn = connection_open(&place, options->token, deadline, lasting, error);
    if (!client->conn)
        return false;
    client->max_frame = connection_max_frame(client->conn);
    client->reconnecting = (backoff){0};
    client->synced_at = transport_now();

    filterd_bytes *out = connection_output(client->conn);
    for (subscription *each = client->subscriptions; each; each = each->next)
        subscription_request(each, ++client->last_request, out);
    resend_ticks(client);
    if (client->call.waiting)
        queue(client, &client->call.frame);
    return true;
}

static void sync_when_due(filterd_client *client)
{
    size_t kept = outbox_size(client->box);
    if (client->syncing || client->flow == SESSION_PAUSED || kept == 0 ||
        (kept < SYNC_BYTES && transport_now() - client->synced_at < SYNC_INTERVAL))
        return;
    client->syncing = true;
    client->synced_at = transport_now();
    client->sync_request = ++client->last_request;
    pack_request(connection_output(client->conn), client->sync_request, "sync", 0);
}

void session_flush(filterd_client *client)
{
    const filterd_bytes *frame = outbox_seal(client->box, ++client->last_request);
    if (frame && client->flow != SESSION_PAUSED)
        queue(client, frame);
}

void session_call(filterd_client *client)
{
    client->call.waiting = true;
    if (!client->call.in_order || client->flow != SESSION_PAUSED)
        queue(client, &client->call.frame);
}

static void disconnect(filterd_client *client)
{
    connection_close(client->conn);
    client->conn = NULL;
    client->syncing = false;
}

static bool reconnect_step(filterd_client *client, int64_t deadline, bool *moved,
                           filterd_error *error)
{
    backoff *wait = &client->reconnecting;
    if (!wait->give_up_at)
        back_off(wait, client->options.reconnect);
    int64_t wake = MIN(deadline, wait->next_try);
    struct timespec until = {wake / DURATION_SECOND, wake % DURATION_SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    if (!begin_try(wait))
        return true;

    bool lasting;
    filterd_error notice;
    if (session_connect(client, &lasting, &notice)) {
        client->counts.reconnections++;
        *moved = true;
        filterd_error_set(&notice, 0, "connected to %s again", client->options.address);
        notify(client, &notice);
        return true;
    }
    wait->last_try |= lasting;
    return back_off(wait, client->options.reconnect) ||
           filterd_fail(error, 0, "%s", notice.message);
}

static bool exchange_step(filterd_client *client, int64_t deadline, bool *moved,
                          filterd_error *error)
{
    filterd_error loss;
    if (client->flow == SESSION_PAUSED && begin_try(&client->resending)) {
        resend_ticks(client);
        if (client->call.waiting && client->call.in_order)
            queue(client, &client->call.frame);
    }
    if (client->flow == SESSION_PAUSED)
        deadline = MIN(deadline, client->resending.next_try);
    sync_when_due(client);
    bool alive = connection_exchange(client->conn, deadline, on_frame, client, moved, &loss);
    if (!alive)
        disconnect(client);
    if (client->failed) {
        client->failed = false;
        return filterd_fail(error, 0, "%s", client->failure.message);
    }
    if (alive)
        return true;
    filterd_error_set(&loss, 0, "lost the connection to %s: %s", client->options.address,
                      loss.message);
    if (client->options.reconnect < 0)
        return filterd_fail(error, 0, "%s", loss.message);
    notify(client, &loss);
    return true;
}

bool session_step(filterd_client *client, int64_t deadline, bool *moved, filterd_error *error)
{
    *moved = false;
    client->handling = true;
    bool ok = (client->conn ? exchange_step : reconnect_step)(client, deadline, moved, error);
    client->handling = false;
    return ok;
}

bool session_await(filterd_client *client, session_goal *goal, filterd_error *error)
{
    double timeout = client->options.timeout;
    for (int64_t deadline = session_deadline(timeout); !goal(client);) {
        bool moved;
        if (!session_step(client, deadline, &moved, error))
            return false;
        if (moved || !client->conn || client->flow == SESSION_PAUSED) {
            deadline = session_deadline(timeout);
        } else if (transport_now() >= deadline) {
            disconnect(client);
            return filterd_fail(error, 0, "%s has not answered for %g s", client->options.address,
                                timeout);
        }
    }
    return true;
}
