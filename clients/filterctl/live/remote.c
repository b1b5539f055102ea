#include "clients/filterctl/live/remote.h"

#include <assert.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/text/file.h"

enum {
    MAX_OWN_OPTIONS = 16,
    MAX_TOKEN_FILE = 1 << 20
};

static const char *environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The last word of the first line that is no comment, so the daemon's --tokens file serves too. */
static bool read_token(const char *path, remote_options *out, filterd_error *error)
{
    filterd_bytes file = {0};
    if (!filterd_file_read(path, MAX_TOKEN_FILE, &file, error))
        return false;
    char *lines = (char *)file.data, *line, *word;
    while (!*out->token && (line = strsep(&lines, "\n")))
        while ((word = strsep(&line, " \t\r")) && (*word != '#' || *out->token))
            if (*word)
                snprintf(out->token, sizeof out->token, "%s", word);
    filterd_bytes_free(&file);
    out->client.token = out->token;
    return *out->token || filterd_fail(error, 0, "%s holds no token", path);
}

static void print_notice(void *context, const char *message)
{
    (void)context;
    fprintf(stderr, "filterctl: %s\n", message);
}

cli_arguments remote_parse(const cli_command *command, int argc, char **argv, const cli_option *own,
                           filterd_recording_options *recording, size_t least, size_t most,
                           double retry, remote_options *out)
{
    const char *address = environment("FILTERD_CONNECT"), *token_file = NULL;
    *out = (remote_options){.client = {.address = address ? address : FILTERD_DEFAULT_ADDRESS,
                                       .token = environment("FILTERD_TOKEN"),
                                       .tls = environment("FILTERD_TLS") != NULL,
                                       .ca_file = environment("FILTERD_TLS_CA"),
                                       .on_notice = print_notice}};
    filterd_client_options *client = &out->client;
    int64_t timeout = 0, retry_given = -1;
    const cli_option shared[] = {
        {"connect,c", CLI_TEXT, &client->address, "HOST:PORT",
         "the daemon; default $FILTERD_CONNECT or " FILTERD_DEFAULT_ADDRESS},
        {"token-file", CLI_TEXT, &token_file, "FILE", "holds the token; default $FILTERD_TOKEN"},
        {"tls", CLI_FLAG, &client->tls, NULL, "use TLS, as does setting $FILTERD_TLS"},
        {"tls-ca", CLI_TEXT, &client->ca_file, "FILE",
         "use TLS and trust this certificate; default $FILTERD_TLS_CA"},
        {"timeout", CLI_DURATION, &timeout, "TIME", "how long to wait for an answer; default 60s"},
        {"retry", CLI_DURATION, &retry_given, "TIME", "how long to keep trying in an outage"},
        {0},
    };
    cli_option options[MAX_OWN_OPTIONS + COUNT_OF(shared)];
    size_t count = 0;
    for (; own && own[count].name; count++) {
        assert(count < MAX_OWN_OPTIONS);
        options[count] = own[count];
    }
    memcpy(options + count, shared, sizeof shared);
    cli_arguments arguments = cli_parse(command, argc, argv, options, recording, least, most);

    if (retry_given >= 0)
        retry = (double)retry_given / DURATION_SECOND;
    client->reconnect = retry > 0 ? retry : -1;
    client->timeout = (double)timeout / DURATION_SECOND;
    filterd_error error;
    if (token_file && !read_token(token_file, out, &error))
        exit(cli_report(&error));
    return arguments;
}

char *remote_call_for_text(filterd_client *client, const char *method, json_t *params,
                           filterd_error *error)
{
    char *request = json_dumps(params, JSON_COMPACT), *result = NULL;
    if (request)
        result = filterd_client_call(client, method, request, error);
    else
        filterd_error_set(error, 0, "an argument is not UTF-8");
    json_decref(params);
    free(request);
    return result;
}

json_t *remote_call(filterd_client *client, const char *method, json_t *params,
                    filterd_error *error)
{
    char *text = remote_call_for_text(client, method, params, error);
    json_error_t problem;
    json_t *result = text ? json_loads(text, JSON_DECODE_ANY, &problem) : NULL;
    if (text && !result)
        filterd_error_set(error, 0, "cannot read the answer to %s: %s", method, problem.text);
    free(text);
    return result;
}

json_t *remote_find_model(json_t *models, const char *stream, filterd_error *error)
{
    size_t length = strcspn(stream, ".");
    char known[sizeof error->message / 2] = "";
    for (size_t i = 0; i < json_array_size(models); i++) {
        json_t *model = json_array_get(models, i);
        const char *name = remote_text(model, "name");
        if (strlen(name) == length && memcmp(name, stream, length) == 0) {
            if (*remote_text(model, "hash"))
                return model;
            filterd_error_set(error, 0, "the daemon cannot load the model %s: %s", name,
                              remote_text(model, "error"));
            return NULL;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", name);
    }
    filterd_error_set(error, 0, "the daemon has no model '%.*s'; it has %s", (int)length, stream,
                      *known ? known : "none");
    return NULL;
}

const char *remote_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double remote_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
