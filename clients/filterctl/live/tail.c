/* filterctl tail: a subscription, printed. */
#include <errno.h>
#include <math.h>
#include <unistd.h>

#include "clients/filterctl/live/remote.h"
#include "clients/filterctl/live/terminal.h"
#include "core/base/duration.h"
#include "core/base/progress.h"

typedef struct {
    bool as_table, events;
    uint64_t left; /* estimates to print */
    size_t printed;
    estimate_table table;
    filterd_bytes line;
} follower;

static void on_estimate(void *context, const filterd_update *update)
{
    follower *self = context;
    if (self->left == 0)
        return;
    self->left--;
    self->printed++;
    PROGRESS("%zu estimates", self->printed);
    if (self->as_table) {
        terminal_print_estimate(&self->table, update);
        return;
    }
    self->line.size = 0;
    filterd_update_json(update, &self->line);
    filterd_bytes_append(&self->line, "\n", 1);
    fwrite(self->line.data, 1, self->line.size, stdout);
}

static void on_event(void *context, const char *json)
{
    const follower *self = context;
    if (self->left > 0 && self->as_table)
        terminal_print_event(json);
    else if (self->left > 0 && self->events)
        puts(json);
}

static bool refresh_names(follower *self, filterd_client *client, filterd_error *error)
{
    json_t *models = remote_call(client, "models", json_array(), error);
    json_decref(self->table.models);
    self->table.models = models;
    self->table.outdated = false;
    return models != NULL;
}

static bool follow(follower *self, filterd_client *client, const char *pattern,
                   const filterd_subscribe_options *options, filterd_error *error)
{
    if ((self->as_table && !refresh_names(self, client, error)) ||
        !filterd_client_subscribe(client, pattern, options, error))
        return false;
    if (self->as_table && isatty(STDERR_FILENO))
        fprintf(stderr, "Waiting for estimates of %s\n", pattern);
    while (self->left > 0) {
        if (fflush(stdout) != 0)
            return filterd_fail(error, 0, "cannot write the output: %s", strerror(errno));
        if (!(self->table.outdated ? refresh_names(self, client, error)
                                   : filterd_client_poll(client, INFINITY, error)))
            return false;
    }
    return true;
}

static int run_tail(const cli_command *command, int argc, char **argv)
{
    follower self = {.left = UINT64_MAX};
    bool json = false;
    int64_t every = 0;
    uint64_t from = UINT64_MAX;
    const cli_option options[] = {
        {"every", CLI_DURATION, &every, "TIME", "at most one estimate a stream in that time"},
        {"from", CLI_COUNT, &from, "CURSOR", "first replay the journal from there; 0 is its start"},
        {"count,n", CLI_COUNT, &self.left, "N", "end after N estimates"},
        {"events", CLI_FLAG, &self.events, NULL, "also alarms, resets, expiries and reloads"},
        {"json", CLI_FLAG, &json, NULL, "JSON lines, even on a terminal"},
        {"table", CLI_FLAG, &self.as_table, NULL, "a table, even in a pipe"},
        {0},
    };
    remote_options remote;
    cli_arguments arguments =
        remote_parse(command, argc, argv, options, NULL, 0, 1, INFINITY, &remote);
    if (json && self.as_table)
        return cli_wrong_call(command, "give --json or --table, not both");
    self.as_table |= !json && isatty(STDOUT_FILENO);
    filterd_subscribe_options subscription = {.every = (double)every / DURATION_SECOND,
                                              .lifecycle = self.events,
                                              .replay = from != UINT64_MAX,
                                              .from = from};

    remote.client.context = &self;
    remote.client.on_estimate = on_estimate;
    remote.client.on_event = on_event;
    filterd_error error;
    filterd_client *client = filterd_client_open(&remote.client, &error);
    const char *pattern = arguments.count ? arguments.items[0] : ">";
    bool ok = client && follow(&self, client, pattern, &subscription, &error);
    filterd_client_close(client);
    json_decref(self.table.models);
    filterd_bytes_free(&self.line);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command live_tail = {
    .name = "tail",
    .usage = "[PATTERN]",
    .summary = "Print estimates as the daemon makes them",
    .details = "In PATTERN, * matches one token and a last > the rest; quote it for the shell.\n"
               "The default is every stream. A terminal gets a table, with the alarms, and a pipe\n"
               "gets the JSON lines of 'filterctl run'. It reconnects for as long as it takes.\n",
    .run = run_tail,
};
