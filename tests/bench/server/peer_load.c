/* Puts the load of `filterctl bench` on a peer that only relays, and prints the same JSON.
 *
 *     peer_load redis|nats|echo|relay ADDRESS PID SUBJECTS FLAT_OUT SINGLE PACED RATE
 *
 * `relay` is the echo server with a second connection to receive on.
 * The last four are a load_plan. Every message has one length, so counting bytes counts them. */
#include <poll.h>
#include <stdlib.h>
#include <time.h>

#include "clients/filterctl/live/load.h"
#include "clients/lib/transport.h"
#include "core/base/bytes.h"
#include "core/base/duration.h"

/* As long as a tick's stream name, time and one value. */
#define PAYLOAD "0123456789abcdefghijklmn"
#define PATIENCE (10 * DURATION_SECOND)

enum {
    RING = 16000, /* messages prepared; more than are ever in flight */
    WARM_UP = 100000,
};

typedef struct {
    transport *publisher, *subscriber;
    filterd_bytes ring; /* RING messages twice over, so that any run of them is contiguous */
    size_t next, size_in, size_out, partial;
    bool answers_pings;
    clockid_t cpu_clock;
    char input[1 << 18];
} peer;

static bool write_all(transport *connection, const void *data, size_t size, filterd_error *error)
{
    for (const char *next = data; size > 0;) {
        ssize_t moved = transport_write(connection, next, size, error);
        if (moved < 0)
            return false;
        if (moved == 0 && !transport_wait(connection, POLLOUT, transport_now() + PATIENCE))
            return filterd_fail(error, 0, "the peer stopped reading");
        next += moved;
        size -= (size_t)moved;
    }
    return true;
}

/* Sends the commands, which end in a PING, and reads past all that comes before its answer. */
static bool converse(transport *connection, const char *commands, const char *pong,
                     filterd_error *error)
{
    if (!write_all(connection, commands, strlen(commands), error))
        return false;
    for (const char *expected = pong; *expected;) {
        char byte = 0;
        if (!transport_wait(connection, POLLIN, transport_now() + PATIENCE) ||
            transport_read(connection, &byte, 1, error) < 0)
            return filterd_fail(error, 0, "the peer did not answer %.40s", commands);
        expected = byte == *expected ? expected + 1 : pong;
    }
    return true;
}

/* Exact channels, which Redis matches faster than a pattern, and no replies to the publisher. */
static bool prepare_redis(peer *self, size_t subjects, filterd_error *error)
{
    filterd_bytes commands = {0};
    for (size_t i = 0; i < subjects; i++)
        filterd_bytes_printf(&commands, "SUBSCRIBE s.%03zu\r\n", i);
    filterd_bytes_printf(&commands, "PING done\r\n");
    filterd_bytes_append(&commands, "", 1);
    for (size_t i = 0; i < 2 * RING; i++)
        filterd_bytes_printf(&self->ring, "*3\r\n$7\r\nPUBLISH\r\n$5\r\ns.%03zu\r\n$24\r\n%s\r\n",
                             i % subjects, PAYLOAD);
    self->size_out = self->ring.size / (2 * RING); /* "message" is as long as "PUBLISH" */
    bool ok = converse(self->subscriber, (char *)commands.data, "done\r\n", error) &&
              converse(self->publisher, "PING\r\nCLIENT REPLY OFF\r\n", "PONG\r\n", error);
    filterd_bytes_free(&commands);
    return ok;
}

static bool prepare_nats(peer *self, size_t subjects, filterd_error *error)
{
#define CONNECT "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n"
    for (size_t i = 0; i < 2 * RING; i++)
        filterd_bytes_printf(&self->ring, "PUB s.%03zu 24\r\n%s\r\n", i % subjects, PAYLOAD);
    self->size_out = strlen("MSG s.000 1 24\r\n" PAYLOAD "\r\n");
    self->answers_pings = true;
    return converse(self->subscriber, CONNECT "SUB s.* 1\r\nPING\r\n", "PONG\r\n", error) &&
           converse(self->publisher, CONNECT "PING\r\n", "PONG\r\n", error);
}

static void prepare_echo(peer *self)
{
    for (size_t i = 0; i < 2 * RING; i++)
        filterd_bytes_printf(&self->ring, PAYLOAD);
    self->size_out = strlen(PAYLOAD);
}

static bool peer_send(void *context, size_t count, filterd_error *error)
{
    peer *self = context;
    const uint8_t *first = self->ring.data + self->next * self->size_in;
    self->next = (self->next + count) % RING;
    return write_all(self->publisher, first, count * self->size_in, error);
}

static bool peer_receive(void *context, double timeout, uint64_t *count, filterd_error *error)
{
    peer *self = context;
    int64_t deadline = transport_now() + (int64_t)(timeout * DURATION_SECOND);
    if (timeout > 0 && !transport_wait(self->subscriber, POLLIN, deadline))
        return true;
    ssize_t size = transport_read(self->subscriber, self->input, sizeof self->input, error);
    if (size < 0)
        return false;
    self->partial += (size_t)size;
    /* NATS sends one PING after two seconds. No message has a P in it. */
    if (self->answers_pings && memchr(self->input, 'P', (size_t)size))
        self->partial -= strlen("PING\r\n");
    *count += self->partial / self->size_out;
    self->partial %= self->size_out;
    return true;
}

static bool peer_cpu_time(void *context, double *seconds, filterd_error *error)
{
    struct timespec used;
    if (clock_gettime(((peer *)context)->cpu_clock, &used))
        return filterd_fail(error, 0, "the peer has ended");
    *seconds = (double)used.tv_sec + (double)used.tv_nsec / DURATION_SECOND;
    return true;
}

static bool is_bare(const char *kind)
{
    return strcmp(kind, "echo") == 0 || strcmp(kind, "relay") == 0;
}

static bool peer_open(peer *self, const char *kind, const char *address, size_t subjects,
                      filterd_error *error)
{
    transport_options options = {.address = address};
    int64_t deadline = transport_now() + PATIENCE;
    bool lasting, echo = strcmp(kind, "echo") == 0;
    self->publisher = transport_open(&options, deadline, &lasting, error);
    self->subscriber = echo ? self->publisher : transport_open(&options, deadline, &lasting, error);
    if (!self->publisher || !self->subscriber)
        return false;
    if (is_bare(kind))
        prepare_echo(self);
    else if (!(strcmp(kind, "redis") == 0 ? prepare_redis : prepare_nats)(self, subjects, error))
        return false;
    if (is_bare(kind) && !converse(self->subscriber, "ping", "ping", error)) /* it is the newest */
        return false;
    self->size_in = self->ring.size / (2 * RING);
    return true;
}

int main(int argc, char **argv)
{
    static peer self;
    size_t subjects = argc == 9 ? strtoul(argv[4], NULL, 10) : 0;
    if (subjects < 1 || subjects > 1000 ||
        clock_getcpuclockid((pid_t)strtol(argv[3], NULL, 10), &self.cpu_clock))
        return 2;
    load_plan plan = {.warm_up = is_bare(argv[1]) ? 0 : WARM_UP,
                      .flat_out = strtod(argv[5], NULL),
                      .single = strtod(argv[6], NULL),
                      .paced = strtod(argv[7], NULL),
                      .rate = strtod(argv[8], NULL)};
    load_target target = {&self, peer_send, peer_receive, peer_cpu_time};
    load_report report;
    filterd_error error;
    if (!peer_open(&self, argv[1], argv[2], subjects, &error) ||
        !load_run(&target, &plan, &report, &error)) {
        fprintf(stderr, "peer_load: %s\n", error.message);
        return 1;
    }
    load_print_json(&report, stdout);
    return 0;
}
