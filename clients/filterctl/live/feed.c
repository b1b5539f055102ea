/* filterctl feed: a recording into the daemon. A row's line number is its tick's id, so that the
 * daemon knows the rows that it has. A file that is newest first grows at the top, so there the
 * lines are counted from the bottom. */
#include <inttypes.h>
#include <stdlib.h>

#include "clients/filterctl/live/remote.h"
#include "clients/lib/transport.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/rpc/names.h"

#define RETRY_SECONDS 60.0
#define IDLE_POLL_SECONDS 0.02 /* how long a pipe's next row may wait while answers are missing */

typedef struct {
    const char *stream, *source;
    double speed, rate; /* both 0: flat out */
    bool now, reset;

    filterd_client *client;
    filterd_recording *recording;
    filterd_bytes name;
    size_t streams; /* met so far */
    int64_t first_t, started;
    int64_t below_last_line; /* of a file that is newest first; else 0 */
    bool keyless;            /* nothing gives the rows a stream */
    bool any_late;
    size_t lost; /* rows that were refused through no fault of their own */
} feeder;

static bool is_fault_of_row(const char *code)
{
    static const char *const codes[] = {"late",    "same_time", "future",   "infinite",
                                        "formula", "bad_name",  "bad_time", "bad_values"};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (strcmp(code, codes[i]) == 0)
            return true;
    return false;
}

/* A line's id, or an id's line. */
static int64_t line_or_id(const feeder *self, int64_t number)
{
    return self->below_last_line ? self->below_last_line - number : number;
}

static void on_refusal(void *context, const filterd_refusal *refusal)
{
    feeder *self = context;
    self->any_late |= strcmp(refusal->code, "late") == 0;
    self->lost += !is_fault_of_row(refusal->code);
    filterd_recording_refuse(self->recording, (int)line_or_id(self, refusal->id), refusal->message);
}

static bool wait_until_due(feeder *self, int64_t t, filterd_error *error)
{
    if (!self->started) {
        self->started = transport_now();
        self->first_t = t;
    }
    double rows = (double)filterd_client_count(self->client).sent, left;
    double due = self->rate > 0 ? rows * DURATION_SECOND / self->rate
                                : (double)((long double)t - self->first_t) / self->speed;
    while ((left = due - (double)(transport_now() - self->started)) > 0)
        if (!filterd_client_poll(self->client, left / DURATION_SECOND, error))
            return false;
    return true;
}

/* Reading a pipe may block for hours, so what was read is delivered first, through any outage. */
static bool deliver_while_idle(feeder *self, filterd_error *error)
{
    while (!filterd_recording_ready(self->recording)) {
        filterd_client_counts counts = filterd_client_count(self->client);
        if (counts.sent == counts.accepted + counts.duplicate + counts.refused)
            break;
        if (!filterd_client_poll(self->client, IDLE_POLL_SECONDS, error))
            return false;
    }
    return true;
}

static bool send_row(feeder *self, const filterd_row *row, filterd_error *error)
{
    const char *stream = self->stream;
    if (!self->below_last_line && filterd_recording_reversed(self->recording))
        self->below_last_line = (int64_t)row->line + 1;
    if (filterd_recording_names_streams(self->recording) && strchr(stream, '.')) {
        if (strcmp(strchr(stream, '.') + 1, row->key) != 0)
            return filterd_fail(error, 0,
                                "line %d is not for %s. To send each line to its own stream, give "
                                "just the model",
                                row->line, stream);
    } else if (row->key) {
        self->name.size = 0;
        filterd_bytes_printf(&self->name, "%s.%s%c", self->stream, row->key, '\0');
        if (self->name.failed)
            return filterd_fail(error, 0, "out of memory");
        stream = (const char *)self->name.data;
    }
    if (self->reset && row->stream == self->streams) {
        self->streams++;
        if (!filterd_client_reset(self->client, stream, error) &&
            strcmp(filterd_client_error_code(self->client), "unknown_stream") != 0)
            return false;
    }
    return (self->speed + self->rate == 0 || wait_until_due(self, row->t, error)) &&
           filterd_client_set_id(self->client, line_or_id(self, row->line), error) &&
           filterd_client_tick(self->client, stream, self->now ? FILTERD_NOW : row->t, row->values,
                               filterd_recording_width(self->recording), error) &&
           deliver_while_idle(self, error);
}

static bool send_rows(feeder *self, filterd_error *error)
{
    filterd_row row;
    filterd_read status;
    while ((status = filterd_recording_next(self->recording, &row, error)) == FILTERD_READ_ROW)
        if (!send_row(self, &row, error))
            return false;
    /* The rows before a broken one still count. */
    return filterd_client_sync(self->client, error) && status == FILTERD_READ_END;
}

static bool summarise(const feeder *self, filterd_error *error)
{
    filterd_client_counts counts = filterd_client_count(self->client);
    printf("%" PRIu64 " ticks accepted, %zu refused", counts.accepted,
           filterd_recording_refused(self->recording));
    if (counts.duplicate)
        printf(", %" PRIu64 " already there", counts.duplicate);
    printf("\n");
    if (self->any_late && counts.refused > counts.accepted + counts.duplicate)
        fprintf(stderr, "filterctl: most rows are older than their stream. If they were fed "
                        "before, use another name or --reset.\n");
    if (self->lost)
        return filterd_fail(error, 0, "the daemon could not take %zu valid row%s", self->lost,
                            self->lost > 1 ? "s" : "");
    return counts.accepted + counts.duplicate > 0 ||
           filterd_fail(error, 0, "the daemon accepted no row");
}

static bool lists(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcmp(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    return false;
}

static bool feed_file(feeder *self, const json_t *model, const char *path,
                      const filterd_recording_options *layout, filterd_error *error)
{
    filterd_wanted wanted = {0};
    const json_t *fields = json_object_get(model, "fields");
    for (size_t i = 0; i < json_array_size(fields) && i < FILTERD_MAX_FIELDS; i++) {
        const char *field = json_string_value(json_array_get(fields, i));
        filterd_wanted_add(&wanted, field, lists(json_object_get(model, "defaults"), field));
    }
    self->recording = filterd_recording_open(path, layout, &wanted, error);
    if (!self->recording)
        return false;
    self->keyless = !strchr(self->stream, '.') && !layout->key &&
                    !filterd_recording_names_streams(self->recording);
    bool ok = !self->keyless && send_rows(self, error) && summarise(self, error);
    filterd_client_counts counts = filterd_client_count(self->client);
    if (!ok && counts.confirmed < counts.sent && counts.refused <= counts.accepted)
        filterd_error_set(error, 0,
                          "%s\nThe last %" PRIu64 " rows that were read may not be stored. To send "
                          "only what is missing, feed the same rows with --source %s%s",
                          error->message, counts.sent - counts.confirmed, self->source,
                          self->reset ? " and without --reset" : "");
    filterd_recording_close(self->recording);
    return ok;
}

static int run_feed(const cli_command *command, int argc, char **argv)
{
    feeder self = {0};
    bool pace = false;
    const cli_option options[] = {
        {"pace", CLI_FLAG, &pace, NULL, "send at the recording's own pace, not flat out"},
        {"speed", CLI_NUMBER, &self.speed, "X", "send at X times that pace"},
        {"rate", CLI_NUMBER, &self.rate, "N", "send N rows a second"},
        {"now", CLI_FLAG, &self.now, NULL, "give ticks the daemon's time, not the file's"},
        {"reset", CLI_FLAG, &self.reset, NULL, "first restart each stream from its prior"},
        {"source", CLI_TEXT, &self.source, "NAME", "skip the lines already fed under this name"},
        {0},
    };
    filterd_recording_options layout;
    remote_options remote;
    cli_arguments arguments =
        remote_parse(command, argc, argv, options, &layout, 2, 2, RETRY_SECONDS, &remote);
    self.stream = arguments.items[0];
    if (pace && self.speed == 0)
        self.speed = 1;
    if (self.speed < 0 || self.rate < 0 || (self.speed > 0 && self.rate > 0))
        return cli_wrong_call(command, "give --speed or --rate, and above zero");
    if (self.reset && self.source)
        return cli_wrong_call(command, "--source goes on with a stream, and --reset starts over");
    filterd_error error;
    if (strchr(self.stream, '.') && !names_check_stream(self.stream, strlen(self.stream), &error))
        return cli_wrong_call(command, "%s", error.message);

    remote.client.source = self.source;
    remote.client.context = &self;
    remote.client.on_refusal = on_refusal;
    self.client = filterd_client_open(&remote.client, &error);
    self.source = self.client ? filterd_client_source(self.client) : NULL;
    json_t *models = self.client ? remote_call(self.client, "models", json_array(), &error) : NULL;
    json_t *model = models ? remote_find_model(models, self.stream, &error) : NULL;
    bool ok = model && feed_file(&self, model, arguments.items[1], &layout, &error);
    json_decref(models);
    filterd_client_close(self.client);
    filterd_bytes_free(&self.name);
    if (self.keyless)
        return cli_wrong_call(command, "a stream is named MODEL.KEY, such as %s.1; or give --key",
                              self.stream);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command live_feed = {
    .name = "feed",
    .usage = "STREAM FILE",
    .summary = "Send a recording to the daemon",
    .details = "STREAM is MODEL.KEY. With --key, each row goes to STREAM.VALUE, and STREAM may be\n"
               "just the model, as it may for JSON lines that name their streams.\n"
               "Refused rows are named on standard error. If the connection is\n"
               "lost or the daemon cannot take ticks, it tries for a minute and resends, and no\n"
               "row counts twice. Exit status 0 means that every valid row is processed and, if\n"
               "the daemon has --data, on disk.\n",
    .run = run_feed,
};
