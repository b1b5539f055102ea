/* What the commands for a running daemon share: the flags that reach it, and calls in JSON. */
#pragma once

#include <jansson.h>

#include "clients/filterctl/cli.h"
#include "clients/lib/client.h"

typedef struct {
    filterd_client_options client;
    char token[1024];
} remote_options;

/* cli_parse, with the connection's flags after the command's own. `retry` is the default of --retry
 * in seconds. Exits if the token cannot be read. */
cli_arguments remote_parse(const cli_command *command, int argc, char **argv, const cli_option *own,
                           filterd_recording_options *recording, size_t least, size_t most,
                           double retry, remote_options *out);

/* The method's result, for the caller to release, or NULL. Takes over params, which are NULL if
 * json_pack met text that is not UTF-8. */
json_t *remote_call(filterd_client *client, const char *method, json_t *params,
                    filterd_error *error);

/* The same as compact JSON, for the caller to free. */
char *remote_call_for_text(filterd_client *client, const char *method, json_t *params,
                           filterd_error *error);

/* In the result of `models`, the model being served that a stream's name begins with; else NULL. */
json_t *remote_find_model(json_t *models, const char *stream, filterd_error *error);

/* A member of an object, or "" and 0 where it is missing or null. */
const char *remote_text(const json_t *object, const char *key);
double remote_number(const json_t *object, const char *key);
