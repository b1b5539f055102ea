/* filterctl get, reset, forecast, smooth, history and alarms: each calls one method. */
#include <stdlib.h>

#include "clients/filterctl/live/remote.h"
#include "core/base/duration.h"

#define DEFAULT_SMOOTHED 100
#define DEFAULT_POINTS 1000
#define DEFAULT_TURNS 100

/* A line for each item of a list, or else one line. The text is passed on as it is, since Jansson
 * would print 21.6 as 21.600000000000001. */
static bool print_lines(const char *text, const char *method, filterd_error *error)
{
    if (*text != '[') {
        puts(text);
        return true;
    }
    json_error_t end;
    for (text++; *text != ']'; text += end.position + (text[end.position] == ',')) {
        json_t *item = json_loads(text, JSON_DISABLE_EOF_CHECK, &end);
        if (!item)
            return filterd_fail(error, 0, "cannot read the answer to %s: %s", method, end.text);
        printf("%.*s\n", end.position, text);
        json_decref(item);
    }
    return true;
}

static int print_result(const remote_options *remote, const char *method, json_t *params)
{
    filterd_error error;
    filterd_client *client = filterd_client_open(&remote->client, &error);
    char *text = client ? remote_call_for_text(client, method, json_incref(params), &error) : NULL;
    int status = text && print_lines(text, method, &error) ? CLI_DONE : cli_report(&error);
    free(text);
    json_decref(params);
    filterd_client_close(client);
    return status;
}

static int run_get(const cli_command *command, int argc, char **argv)
{
    remote_options remote;
    cli_arguments arguments = remote_parse(command, argc, argv, NULL, NULL, 1, 1, 0, &remote);
    return print_result(&remote, "get", json_pack("[s]", arguments.items[0]));
}

static int run_reset(const cli_command *command, int argc, char **argv)
{
    remote_options remote;
    cli_arguments arguments =
        remote_parse(command, argc, argv, NULL, NULL, 1, SIZE_MAX, 0, &remote);
    filterd_error error;
    filterd_client *client = filterd_client_open(&remote.client, &error);
    int status = client ? CLI_DONE : cli_report(&error);
    for (size_t i = 0; client && i < arguments.count; i++)
        if (!filterd_client_reset(client, arguments.items[i], &error))
            status = cli_report(&error);
    filterd_client_close(client);
    return status;
}

static int run_forecast(const cli_command *command, int argc, char **argv)
{
    remote_options remote;
    cli_arguments arguments =
        remote_parse(command, argc, argv, NULL, NULL, 2, SIZE_MAX, 0, &remote);
    json_t *horizons = json_array();
    for (size_t i = 1; i < arguments.count; i++) {
        int64_t ahead;
        if (!duration_parse(arguments.items[i], DURATION_SECOND, &ahead)) {
            json_decref(horizons);
            return cli_wrong_call(command, "a horizon is " DURATION_HELP ", not '%s'",
                                  arguments.items[i]);
        }
        json_array_append_new(horizons, json_real((double)ahead / DURATION_SECOND));
    }
    return print_result(&remote, "forecast", json_pack("[so]", arguments.items[0], horizons));
}

static int run_smooth(const cli_command *command, int argc, char **argv)
{
    uint64_t count = DEFAULT_SMOOTHED;
    const cli_option options[] = {
        {"count,n", CLI_COUNT, &count, "N", "how many of the last ticks; default 100"},
        {0},
    };
    remote_options remote;
    cli_arguments arguments = remote_parse(command, argc, argv, options, NULL, 1, 1, 0, &remote);
    return print_result(&remote, "smooth",
                        json_pack("[sI]", arguments.items[0], (json_int_t)count));
}

/* `size` is the option that sets *count. Without an argument it asks about all streams. */
static int ask_of_past(const cli_command *command, int argc, char **argv, size_t least,
                       cli_option size, const uint64_t *count)
{
    const char *from = "", *to = "";
    const cli_option options[] = {
        {"from", CLI_TEXT, &from, "TIME", "where the span begins; default the oldest tick kept"},
        {"to", CLI_TEXT, &to, "TIME", "where it ends; default the newest"},
        size,
        {0},
    };
    remote_options remote;
    cli_arguments arguments =
        remote_parse(command, argc, argv, options, NULL, least, 1, 0, &remote);
    return print_result(&remote, command->name,
                        json_pack("[sssI]", arguments.count ? arguments.items[0] : ">", from, to,
                                  (json_int_t)*count));
}

static int run_history(const cli_command *command, int argc, char **argv)
{
    uint64_t points = DEFAULT_POINTS;
    cli_option size = {"points", CLI_COUNT, &points, "N", "the most in each series; default 1000"};
    return ask_of_past(command, argc, argv, 1, size, &points);
}

static int run_alarms(const cli_command *command, int argc, char **argv)
{
    uint64_t limit = DEFAULT_TURNS;
    cli_option size = {"limit", CLI_COUNT, &limit, "N", "how many of the newest; default 100"};
    return ask_of_past(command, argc, argv, 0, size, &limit);
}

const cli_command live_get = {
    .name = "get",
    .usage = "STREAM",
    .summary = "Print a stream's last estimate",
    .run = run_get,
};

const cli_command live_reset = {
    .name = "reset",
    .usage = "STREAM...",
    .summary = "Restart streams from their prior",
    .details = "A stream's next tick may have any time. Its seq goes on.\n",
    .run = run_reset,
};

const cli_command live_forecast = {
    .name = "forecast",
    .usage = "STREAM HORIZON...",
    .summary = "Print a stream's forecasts",
    .details = "A HORIZON, such as 30s or 2h, counts from the stream's newest tick. Each gives a\n"
               "line of JSON with the laws of the state and of a reading.\n",
    .run = run_forecast,
};

const cli_command live_smooth = {
    .name = "smooth",
    .usage = "STREAM",
    .summary = "Print a stream's last estimates, given all its ticks",
    .details = "The model's 'history' says how many ticks the daemon keeps for this.\n",
    .run = run_smooth,
};

const cli_command live_history = {
    .name = "history",
    .usage = "STREAM",
    .summary = "Print a stream's stored readings, estimates and events",
    .details = "The daemon needs --data. A TIME is a date such as 2026-03-01T22:00Z, a time ago\n"
               "such as -8h, or nanoseconds since 1970. Series are thinned so that their extremes\n"
               "stay. The answer is one line of JSON.\n",
    .run = run_history,
};

const cli_command live_alarms = {
    .name = "alarms",
    .usage = "[PATTERN]",
    .summary = "Print when alarms went on and off, newest first",
    .details = "The daemon needs --data. A TIME is as for 'filterctl history'.\n",
    .run = run_alarms,
};
