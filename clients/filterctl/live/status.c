/* filterctl status and reload: the daemon's counters, models and streams. */
#include <stdlib.h>

#include "clients/filterctl/live/remote.h"
#include "clients/filterctl/live/terminal.h"

static int widest(const json_t *rows, const char *key)
{
    size_t width = strlen("stream");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        size_t own = strlen(remote_text(json_array_get(rows, i), key));
        width = own > width ? own : width;
    }
    return (int)width;
}

static void print_names(const json_t *row, const char *key, const char *prefix)
{
    const json_t *names = json_object_get(row, key);
    for (size_t i = 0; i < json_array_size(names); i++)
        printf(" %s%s", prefix, json_string_value(json_array_get(names, i)));
}

static void print_figure(const json_t *row, const char *key)
{
    if (json_is_number(json_object_get(row, key)))
        printf(" %8.3g", remote_number(row, key));
    else
        printf(" %8s", "-");
}

static void print_counters(const char *address, json_t *stats)
{
    long uptime = (long)remote_number(stats, "uptime");
    printf("filterd %s at %s, up %ld:%02ld:%02ld, %.0f MB, %.1f CPU seconds\n",
           remote_text(stats, "version"), address, uptime / 3600, uptime / 60 % 60, uptime % 60,
           remote_number(stats, "memory_bytes") / 1e6, remote_number(stats, "cpu_seconds"));
    printf("ticks      %.0f accepted, %.0f resent, %.0f refused", remote_number(stats, "ticks"),
           remote_number(stats, "duplicates"), remote_number(stats, "refused"));
    json_t *causes = json_object_get(stats, "refusals");
    for (void *at = json_object_iter(causes); at; at = json_object_iter_next(causes, at))
        if (json_number_value(json_object_iter_value(at)) > 0)
            printf("; %s %.0f", json_object_iter_key(at),
                   json_number_value(json_object_iter_value(at)));
    printf("\nestimates  %.0f sent, %.0f dropped\n", remote_number(stats, "sent"),
           remote_number(stats, "dropped"));
    printf("now        %.0f streams%s, %.0f alarms, %.0f connections, %.0f subscriptions\n",
           remote_number(stats, "streams"),
           json_object_get(stats, "cluster") ? " watched here" : "", remote_number(stats, "alarms"),
           remote_number(stats, "connections"), remote_number(stats, "subscriptions"));
    if (json_is_integer(json_object_get(stats, "cursor")))
        printf("journal    at cursor %" JSON_INTEGER_FORMAT "\n",
               json_integer_value(json_object_get(stats, "cursor")));
    if (*remote_text(stats, "failure"))
        printf("FAILED     %s\n", remote_text(stats, "failure"));
}

static void print_troubles(const json_t *stats)
{
    if (*remote_text(stats, "models_failure"))
        printf("MODELS     %s; those in force go on\n", remote_text(stats, "models_failure"));
    const json_t *removed = json_object_get(stats, "removed_models");
    for (size_t i = 0; i < json_array_size(removed); i++) {
        const json_t *row = json_array_get(removed, i);
        printf("REMOVED    model %s, with %.0f streams and %.0f alarms\n", remote_text(row, "name"),
               remote_number(row, "streams"), remote_number(row, "alarms"));
    }
    const json_t *rows = json_object_get(stats, "recent_refusals");
    int width = widest(rows, "name");
    if (json_array_size(rows))
        printf("\n%-*s %8s %-13s %-23s example\n", width, "stream", "refused", "cause",
               "last (UTC)");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        char time[TERMINAL_TIME_SIZE];
        printf("%-*s %8.0f %-13s %s %s\n", width,
               *remote_text(row, "name") ? remote_text(row, "name") : "-",
               remote_number(row, "count"), remote_text(row, "code"),
               terminal_time(json_integer_value(json_object_get(row, "t")), time),
               remote_text(row, "example"));
    }
}

static void print_cluster(const json_t *cluster)
{
    printf("cluster    this is %s, %s; %.0f streams in all, %.0f ticks pending\n",
           remote_text(cluster, "node"),
           json_is_true(json_object_get(cluster, "connected")) ? "connected" : "NOT CONNECTED",
           remote_number(cluster, "streams"), remote_number(cluster, "pending"));
    const json_t *nodes = json_object_get(cluster, "nodes");
    int width = widest(nodes, "name");
    printf("\n%-*s %10s %8s %10s\n", width, "node", "partitions", "streams", "ticks/s");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        printf("%-*s %10.0f %8.0f %10.0f\n", width, remote_text(node, "name"),
               remote_number(node, "partitions"), remote_number(node, "streams"),
               remote_number(node, "rate"));
    }
    const json_t *partitions = json_object_get(cluster, "partitions");
    printf("\npartition %-*s %8s %8s\n", width, "owner", "streams", "lag");
    for (size_t i = 0; i < json_array_size(partitions); i++) {
        const json_t *row = json_array_get(partitions, i);
        printf("%9.0f %-*s %8.0f %8.0f\n", remote_number(row, "partition"), width,
               *remote_text(row, "owner") ? remote_text(row, "owner") : "none",
               remote_number(row, "streams"), remote_number(row, "lag"));
    }
}

/* In a cluster, a daemon knows only the streams that its own clients watch. */
static void print_models(const json_t *models, bool in_cluster)
{
    int width = widest(models, "name");
    printf("\n%-*s %-12s %8s %12s %8s %8s engines\n", width, "model", "hash",
           in_cluster ? "watched" : "streams", "ticks", "nis", "w2");
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i);
        printf("%-*s %-12s %8.0f %12.0f", width, remote_text(model, "name"),
               *remote_text(model, "hash") ? remote_text(model, "hash") : "not loaded",
               remote_number(model, "streams"), remote_number(model, "ticks"));
        print_figure(model, "nis");
        print_figure(model, "w2");
        print_names(model, "engines", "");
        printf("\n");
        if (*remote_text(model, "error"))
            printf("  error: %s\n", remote_text(model, "error"));
        if (*remote_text(model, "warning"))
            printf("  warning: %s\n", remote_text(model, "warning"));
    }
}

static void print_streams(const json_t *streams)
{
    int width = widest(streams, "stream");
    printf("\n%-*s %12s %-23s %8s %8s flags\n", width, "stream", "seq", "last tick (UTC)",
           "age (s)", "nis");
    for (size_t i = 0; i < json_array_size(streams); i++) {
        const json_t *row = json_array_get(streams, i);
        char time[TERMINAL_TIME_SIZE];
        printf("%-*s %12.0f %s %8.1f", width, remote_text(row, "stream"), remote_number(row, "seq"),
               terminal_time(json_integer_value(json_object_get(row, "t")), time),
               remote_number(row, "age"));
        print_figure(row, "nis");
        print_names(row, "flags", "");
        print_names(row, "alarms", "ALARM:");
        printf("\n");
    }
}

/* Adds a method's result to the report, under its name. */
static bool gather(json_t *report, filterd_client *client, const char *method, json_t *params,
                   filterd_error *error)
{
    json_t *result = remote_call(client, method, params, error);
    return result && json_object_set_new(report, method, result) == 0;
}

static int run_status(const cli_command *command, int argc, char **argv)
{
    bool json = false;
    const cli_option options[] = {
        {"json", CLI_FLAG, &json, NULL, "one object: stats, models and any streams"},
        {0},
    };
    remote_options remote;
    cli_arguments arguments = remote_parse(command, argc, argv, options, NULL, 0, 1, 0, &remote);
    filterd_error error = {0};
    filterd_client *client = filterd_client_open(&remote.client, &error);
    json_t *report = json_object();
    bool ok = client && gather(report, client, "stats", json_array(), &error) &&
              gather(report, client, "models", json_array(), &error) &&
              (arguments.count == 0 ||
               gather(report, client, "streams", json_pack("[s]", arguments.items[0]), &error));
    if (ok && json) {
        json_dumpf(report, stdout, JSON_COMPACT);
        printf("\n");
    } else if (ok) {
        print_counters(remote.client.address, json_object_get(report, "stats"));
        print_troubles(json_object_get(report, "stats"));
        const json_t *cluster = json_object_get(json_object_get(report, "stats"), "cluster");
        if (cluster)
            print_cluster(cluster);
        print_models(json_object_get(report, "models"), cluster != NULL);
        if (arguments.count)
            print_streams(json_object_get(report, "streams"));
    }
    json_decref(report);
    filterd_client_close(client);
    return ok ? CLI_DONE : cli_report(&error);
}

static int run_reload(const cli_command *command, int argc, char **argv)
{
    remote_options remote;
    remote_parse(command, argc, argv, NULL, NULL, 0, 0, 0, &remote);
    filterd_error error;
    filterd_client *client = filterd_client_open(&remote.client, &error);
    json_t *models = client ? remote_call(client, "reload", json_array(), &error) : NULL;
    int status = models ? CLI_DONE : cli_report(&error);
    for (void *at = json_object_iter(models); at; at = json_object_iter_next(models, at)) {
        const char *name = json_object_iter_key(at);
        const char *hash = remote_text(json_object_iter_value(at), "hash");
        const char *problem = remote_text(json_object_iter_value(at), "error");
        printf("%s %s%s\n", name, *hash ? hash : "not loaded",
               *hash && *problem ? " (the old version)" : "");
        if (*problem)
            status = cli_fail("%s", problem);
    }
    json_decref(models);
    filterd_client_close(client);
    return status;
}

const cli_command live_status = {
    .name = "status",
    .usage = "[PATTERN]",
    .summary = "Show the daemon's counters and models",
    .details = "With a PATTERN, such as '>' or 'fx.*', it also lists the streams that match.\n",
    .run = run_status,
};

const cli_command live_reload = {
    .name = "reload",
    .usage = "",
    .summary = "Have the daemon read its models now",
    .details = "Waits until the directory is read, and prints each model's hash. Fails if any\n"
               "file does not load; that model's old version goes on serving.\n",
    .run = run_reload,
};
