/* Models in JetStream: a log of changes, whose positions are their revisions, and each version's
 * files as an object. The calls block. */
#pragma once

#include "daemon/cluster/nats/jetstream.h"

/* `files` is what journal_encode_model gives. */
bool model_log_put_files(const jetstream *store, const char *hash, const filterd_bytes *files,
                         filterd_error *error);

/* The change gets a revision above the one that it has, even if the log has lost that. */
bool model_log_add(const jetstream *store, const wire_model *change, filterd_error *error);

/* Appends a wire_model struct for each change past that revision. */
bool model_log_read(const jetstream *store, uint64_t after, filterd_bytes *out,
                    filterd_error *error);

/* Fetches a version's files into an empty buffer, and compiles them. NULL, with an error, on
 * failure. */
const filterd_model *model_log_fetch(const jetstream *store, const wire_model *wanted,
                                     filterd_bytes *files, filterd_error *error);
