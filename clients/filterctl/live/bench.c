/* filterctl bench: one sender and one subscriber, on bare connections so that they cost little. */
#include <limits.h>
#include <stdlib.h>

#include "clients/filterctl/live/load.h"
#include "clients/filterctl/live/remote.h"
#include "clients/lib/connection.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/rng.h"
#include "proto/rpc/pack.h"

enum {
    MAX_STREAMS = 10000000,
    DRAWS = 65521,       /* random numbers, reused; a prime, so that streams do not fall in step */
    PACKED_TICKS = 4096, /* in one `ticks` */
    PACKED_VALUES = 32768,
    WARM_UP_TICKS = 20, /* a stream */
};
#define WALK_STEP 0.04     /* a value's typical move in a tick */
#define WALK_MEMORY 0.9999 /* keeps a value within some 3 of its level */
#define CONNECT_TIME (10 * DURATION_SECOND)

typedef struct {
    uint64_t streams;
    int64_t gap;
    double level;
    bool packed, one_connection;

    filterd_client *control;
    connection *sender, *subscriber; /* the same, with one_connection */
    size_t fields, next, draw;
    filterd_bytes names; /* packed, one after another */
    size_t *name_at;     /* streams + 1 */
    int64_t *times;      /* streams */
    double *walks;       /* streams x fields */
    int64_t gaps[DRAWS];
    double steps[DRAWS];
    filterd_bytes tick_head, estimate_head; /* how those notifications begin */

    uint64_t received;
    bool failed;
    filterd_error failure;
} bench;

/* Moves the next stream on by a tick, and returns it. */
static size_t advance(bench *self)
{
    size_t stream = self->next;
    self->next = stream + 1 < self->streams ? stream + 1 : 0;
    self->times[stream] += self->gaps[self->draw];
    for (double *walk = self->walks + stream * self->fields, *end = walk + self->fields; walk < end;
         walk++) {
        *walk = self->level + WALK_MEMORY * (*walk - self->level) + self->steps[self->draw];
        self->draw = self->draw + 1 < DRAWS ? self->draw + 1 : 0;
    }
    return stream;
}

static void append_name(const bench *self, size_t stream, filterd_bytes *out)
{
    filterd_bytes_append(out, self->names.data + self->name_at[stream],
                         self->name_at[stream + 1] - self->name_at[stream]);
}

static void pack_plain_tick(bench *self, filterd_bytes *out)
{
    size_t stream = advance(self);
    filterd_bytes_append(out, self->tick_head.data, self->tick_head.size);
    append_name(self, stream, out);
    pack_int(out, self->times[stream]);
    pack_reals(out, self->walks + stream * self->fields, self->fields);
}

static void pack_ticks(bench *self, size_t count, filterd_bytes *out)
{
    static uint32_t index[PACKED_TICKS];
    static int64_t times[PACKED_TICKS];
    static double values[PACKED_VALUES];
    size_t names = count < self->streams ? count : self->streams, row = self->fields;
    pack_notification(out, "ticks", 4);
    pack_array(out, names);
    for (size_t i = 0; i < count; i++) {
        size_t stream = advance(self);
        if (i < names)
            append_name(self, stream, out);
        index[i] = i < names ? (uint32_t)i : index[i - names];
        times[i] = self->times[stream];
        memcpy(values + i * row, self->walks + stream * row, row * sizeof *values);
    }
    pack_bin(out, index, count * sizeof *index);
    pack_bin(out, times, count * sizeof *times);
    pack_bin(out, values, count * row * sizeof *values);
}

static void count_rows(bench *self, msgpack_object_array params)
{
    msgpack_object_str rows = {0};
    unpack_str(unpack_param(params, 3), &rows);
    size_t width = (size_t)map_integer(unpack_param(params, 1), "width");
    self->received += rows.size / (3 * sizeof(uint64_t) + width * sizeof(double));
}

static void on_frame(void *context, const uint8_t *frame, size_t size)
{
    bench *self = context;
    const filterd_bytes *head = &self->estimate_head;
    rpc_message message;
    if (size > head->size && memcmp(frame, head->data, head->size) == 0) {
        self->received++;
    } else if (self->failed || !connection_decode(self->subscriber, frame, size, &message)) {
        return;
    } else if (message.kind == RPC_RESPONSE || unpack_equals(message.method, "error")) {
        const msgpack_object *problem =
            message.kind == RPC_RESPONSE ? &message.error : unpack_param(message.params, 0);
        self->failed =
            *map_text(problem, "message", self->failure.message, sizeof self->failure.message);
        self->received += message.kind == RPC_RESPONSE;
    } else if (unpack_equals(message.method, "estimates")) {
        count_rows(self, message.params);
    } else if (unpack_equals(message.method, "dropped")) {
        self->failed = true;
        filterd_error_set(&self->failure, 0, "the daemon dropped estimates; raise its max_queue");
    }
}

static bool exchange(bench *self, connection *conn, double timeout, filterd_error *error)
{
    bool moved;
    int64_t deadline = timeout > 0 ? transport_now() + (int64_t)(timeout * DURATION_SECOND) : 0;
    bool alive = connection_exchange(conn, deadline, on_frame, self, &moved, error);
    return self->failed ? filterd_fail(error, 0, "%s", self->failure.message) : alive;
}

static bool bench_send(void *context, size_t count, filterd_error *error)
{
    bench *self = context;
    filterd_bytes *out = connection_output(self->sender);
    size_t most =
        PACKED_VALUES / self->fields < PACKED_TICKS ? PACKED_VALUES / self->fields : PACKED_TICKS;
    for (size_t some = 1; count > 0; count -= some)
        if (self->packed)
            pack_ticks(self, some = count < most ? count : most, out);
        else
            pack_plain_tick(self, out);
    return connection_write(self->sender, error);
}

static bool bench_receive(void *context, double timeout, uint64_t *count, filterd_error *error)
{
    bench *self = context;
    bool unsent = connection_output(self->sender)->size > 0;
    if (!exchange(self, self->subscriber, unsent ? 0 : timeout, error))
        return false;
    /* Refusals come to the sender, and show as estimates that are missing. */
    if ((unsent || (self->received == 0 && timeout > 0)) && !exchange(self, self->sender, 0, error))
        return false;
    *count += self->received;
    self->received = 0;
    return true;
}

static bool bench_cpu_time(void *context, double *seconds, filterd_error *error)
{
    json_t *stats = remote_call(((bench *)context)->control, "stats", json_array(), error);
    bool ok = stats != NULL;
    *seconds = remote_number(stats, "cpu_seconds");
    json_decref(stats);
    return ok;
}

static void prepare_streams(bench *self, const char *model)
{
    rng random = rng_new(1, 0);
    for (size_t i = 0; i < DRAWS; i++) {
        self->gaps[i] = 1 + (int64_t)(rng_exponential(&random) * (double)self->gap);
        self->steps[i] = WALK_STEP * rng_normal(&random);
    }
    self->name_at = memory_new(self->streams + 1, sizeof *self->name_at);
    self->times = memory_new(self->streams, sizeof *self->times);
    self->walks = memory_new(self->streams * self->fields, sizeof *self->walks);
    for (size_t i = 0; i < self->streams * self->fields; i++)
        self->walks[i] = self->level;
    for (size_t i = 0; i < self->streams; i++) {
        char name[NAME_MAX + 32];
        snprintf(name, sizeof name, "%s.bench.%zu", model, i);
        pack_text(&self->names, name);
        self->name_at[i + 1] = self->names.size;
    }
    pack_notification(&self->tick_head, "tick", 3);
    pack_notification(&self->estimate_head, "estimate", 1);
}

/* Streams of an earlier run go on from their last time, since they cannot be removed. */
static bool resume_streams(bench *self, const char *pattern, filterd_error *error)
{
    json_t *streams = remote_call(self->control, "streams", json_pack("[s]", pattern), error);
    bool ok = streams != NULL;
    for (size_t i = 0; i < json_array_size(streams); i++) {
        const json_t *row = json_array_get(streams, i);
        size_t stream = strtoul(remote_text(row, "stream") + strlen(pattern) - 1, NULL, 10);
        if (stream < self->streams)
            self->times[stream] = json_integer_value(json_object_get(row, "t"));
    }
    json_decref(streams);
    return ok;
}

static bool open_connections(bench *self, const filterd_client_options *options,
                             const char *pattern, filterd_error *error)
{
    transport_options place = {options->address, options->tls || options->ca_file,
                               options->ca_file};
    int64_t deadline = transport_now() + CONNECT_TIME;
    bool lasting;
    self->sender = connection_open(&place, options->token, deadline, &lasting, error);
    self->subscriber = self->sender && !self->one_connection
                           ? connection_open(&place, options->token, deadline, &lasting, error)
                           : self->sender;
    if (!self->subscriber)
        return false;
    filterd_bytes *out = connection_output(self->subscriber);
    pack_request(out, 0, "subscribe", 2);
    pack_text(out, pattern);
    pack_map(out, 1);
    pack_key_bool(out, "packed", self->packed);
    while (self->received == 0)
        if (!exchange(self, self->subscriber, 1, error))
            return false;
    self->received = 0;
    return true;
}

static void print_report(const bench *self, const char *model, const load_report *report)
{
    printf("%s, %zu streams, %s messages, one subscriber\n", model, (size_t)self->streams,
           self->packed ? "packed" : "plain");
    if (report->messages)
        printf("flat out       %.0f ticks per server CPU-second, %.0f a second\n",
               report->per_cpu_second, report->per_second);
    if (report->single.p50 > 0)
        printf("one at a time  p50 %.1f us, p99 %.1f us\n", report->single.p50, report->single.p99);
    if (report->paced.p50 > 0)
        printf("paced          p50 %.1f us, p99 %.1f us, at %.0f a second\n", report->paced.p50,
               report->paced.p99, report->rate);
}

static bool measure(bench *self, const remote_options *remote, const json_t *model,
                    const load_plan *plan, load_report *report, filterd_error *error)
{
    char pattern[NAME_MAX + 32];
    snprintf(pattern, sizeof pattern, "%s.bench.*", remote_text(model, "name"));
    self->fields = json_array_size(json_object_get(model, "fields"));
    if (self->fields == 0 || self->fields > FILTERD_MAX_FIELDS)
        return filterd_fail(error, 0, "the daemon lists %zu fields", self->fields);
    prepare_streams(self, remote_text(model, "name"));
    load_target target = {self, bench_send, bench_receive, bench_cpu_time};
    return resume_streams(self, pattern, error) &&
           open_connections(self, &remote->client, pattern, error) &&
           load_run(&target, plan, report, error);
}

static void bench_free(bench *self)
{
    filterd_client_close(self->control);
    connection_close(self->sender);
    if (!self->one_connection)
        connection_close(self->subscriber);
    filterd_bytes_free(&self->names);
    filterd_bytes_free(&self->tick_head);
    filterd_bytes_free(&self->estimate_head);
    free(self->name_at);
    free(self->times);
    free(self->walks);
}

static int run_bench(const cli_command *command, int argc, char **argv)
{
    static bench self; /* too large for the stack */
    self.streams = 1000;
    self.gap = DURATION_SECOND / 50;
    self.level = 100;
    load_plan plan = {.flat_out = 3, .single = 1, .paced = 1};
    uint64_t warm_up = WARM_UP_TICKS;
    bool json = false;
    const cli_option options[] = {
        {"streams", CLI_COUNT, &self.streams, "N", "how many; default 1000"},
        {"packed", CLI_FLAG, &self.packed, NULL, "packed ticks and estimates, not a message each"},
        {"one-connection", CLI_FLAG, &self.one_connection, NULL, "send and subscribe on the same"},
        {"seconds", CLI_NUMBER, &plan.flat_out, "S", "seconds flat out; default 3"},
        {"single", CLI_NUMBER, &plan.single, "S", "seconds of one tick at a time; default 1"},
        {"paced", CLI_NUMBER, &plan.paced, "S", "seconds at a steady rate; default 1"},
        {"rate", CLI_NUMBER, &plan.rate, "R", "that rate, a second; default half of flat out"},
        {"warm-up", CLI_COUNT, &warm_up, "N", "ticks a stream before measuring; default 20"},
        {"dt", CLI_DURATION, &self.gap, "TIME", "mean gap in a stream; default 20ms"},
        {"level", CLI_NUMBER, &self.level, "X", "what the values wander about; default 100"},
        {"json", CLI_FLAG, &json, NULL, "print the figures as one object"},
        {0},
    };
    remote_options remote;
    cli_arguments arguments = remote_parse(command, argc, argv, options, NULL, 0, 1, 0, &remote);
    if (self.streams < 1 || self.streams > MAX_STREAMS)
        return cli_wrong_call(command, "--streams takes 1 to %d", MAX_STREAMS);
    plan.warm_up = warm_up * self.streams;

    filterd_error error;
    load_report report;
    self.control = filterd_client_open(&remote.client, &error);
    json_t *models =
        self.control ? remote_call(self.control, "models", json_array(), &error) : NULL;
    const char *name =
        arguments.count ? arguments.items[0] : remote_text(json_array_get(models, 0), "name");
    const json_t *model = models ? remote_find_model(models, name, &error) : NULL;
    bool ok = model && measure(&self, &remote, model, &plan, &report, &error);
    if (ok && json)
        load_print_json(&report, stdout);
    else if (ok)
        print_report(&self, remote_text(model, "name"), &report);
    json_decref(models);
    bench_free(&self);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command live_bench = {
    .name = "bench",
    .usage = "[MODEL]",
    .summary = "Measure the daemon's throughput and latency",
    .details = "Sends random walks to the streams MODEL.bench.N and subscribes to them. MODEL is\n"
               "by default the daemon's first. Latency runs from when a tick is due until its\n"
               "estimate is back. The streams stay, and are journalled: use a spare daemon.\n",
    .run = run_bench,
};
