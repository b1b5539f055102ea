/* A client of the daemon: it batches ticks, reconnects, and resends what was not confirmed.
 * Ticks that the daemon refuses for a passing cause, such as a full disk, are resent in order too.
 *
 * One thread uses a client at a time. The client has no thread of its own: it moves bytes, and
 * calls the handlers, only inside these functions. A handler must not call its own client. */
#pragma once

#include "clients/lib/types.h"
#include "core/base/bytes.h"

#define FILTERD_DEFAULT_ADDRESS "127.0.0.1:7420"
#define FILTERD_NOW INT64_MIN /* as a tick's time: the daemon's clock */

typedef struct filterd_client filterd_client;

/* Connects, with one try. options may be NULL. */
filterd_client *filterd_client_open(const filterd_client_options *options, filterd_error *error);

/* Discards ticks that are not confirmed: call filterd_client_sync first. */
void filterd_client_close(filterd_client *client);

/* Adds a tick to the batch, which goes out when it is full or on any call below. NaN is missing.
 * Waits only while 16 MB of ticks are unconfirmed. On failure this tick was not taken, and earlier
 * ones are kept for the next call to try again. */
bool filterd_client_tick(filterd_client *client, const char *stream, int64_t t,
                         const double *values, size_t count, filterd_error *error);

/* The next tick's id, which must be above the last. Ids otherwise count up from 1. With a fixed
 * `source`, ids such as line numbers let a producer that restarts send everything again. */
bool filterd_client_set_id(filterd_client *client, int64_t id, filterd_error *error);

/* Sends the batch and handles what has arrived, waiting up to `timeout` seconds for something. */
bool filterd_client_poll(filterd_client *client, double timeout, filterd_error *error);

/* Returns once every tick is processed and, if the daemon has --data, on its disk. */
bool filterd_client_sync(filterd_client *client, filterd_error *error);

/* The subscription's number, from 1, which outlasts reconnections; 0 on failure. */
int filterd_client_subscribe(filterd_client *client, const char *pattern,
                             const filterd_subscribe_options *options, filterd_error *error);
bool filterd_client_unsubscribe(filterd_client *client, int subscription, filterd_error *error);

/* Restarts a stream from its prior, in order with the ticks around it even across a crash. */
bool filterd_client_reset(filterd_client *client, const char *stream, filterd_error *error);

/* Any other method, with its params as a JSON array (NULL for none). Returns the result as JSON,
 * for the caller to free(), or NULL. It is asked again after a reconnection. */
char *filterd_client_call(filterd_client *client, const char *method, const char *params,
                          filterd_error *error);

/* The daemon's code for the last failure, such as "unknown_stream"; "" if it was not its answer. */
const char *filterd_client_error_code(const filterd_client *client);

/* The name of its ids: the one given, or the random one. Lives as long as the client. */
const char *filterd_client_source(const filterd_client *client);

filterd_client_counts filterd_client_count(const filterd_client *client);

/* Appends the JSON that `filterctl run` prints for the same estimate, with no NUL after it. */
void filterd_update_json(const filterd_update *update, filterd_bytes *out);
