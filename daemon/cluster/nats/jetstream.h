/* What a cluster keeps in JetStream, and the calls on it that block.
 *
 *   stream         subjects                 holds
 *   NAME_log_P     NAME.log.P               partition P's batches since its oldest checkpoint
 *   NAME_reports   NAME.report.SESSION      what owners have lately sent each daemon
 *   NAME_models    NAME.model               every change of a model
 *   NAME_cursors   NAME.cursor              with a history, what each cursor stands for
 *   NAME_objects   NAME.object.KEY.CHUNK    models' files and checkpoints */
#pragma once

#include "daemon/cluster/nats/client.h"
#include "proto/cluster/wire.h"

#define JETSTREAM_MAX_PREFIX 48

/* A plain value, of which each task has a copy. */
typedef struct {
    jsCtx *context; /* only in a task's copy */
    char prefix[JETSTREAM_MAX_PREFIX + 1];
    size_t partitions, replicas; /* as the cluster was first made */
    size_t history_size;         /* to keep of each partition; 0 without --data */
    int64_t history_age;
    uint64_t last_report; /* the end of that stream when the daemon started */
} jetstream;

/* The name of a stream or a subject: the prefix, then the formatted rest. Returns `out`. */
const char *jetstream_name(const jetstream *self, char out[NATS_SUBJECT_SIZE], char separator,
                           const char *format, ...) __attribute__((format(printf, 4, 5)));
#define jetstream_stream(self, out, ...) jetstream_name(self, out, '_', __VA_ARGS__)
#define jetstream_subject(self, out, ...) jetstream_name(self, out, '.', __VA_ARGS__)

/* Blocking work, embedded first in its own data. `run` is called off the loop, unless NATS is out
 * of reach. `done` follows on the loop, and may free the task. */
typedef struct jetstream_task {
    uv_work_t work;
    jetstream store;
    void *owner; /* the caller's; an owner that goes away first sets it to NULL */
    bool (*run)(struct jetstream_task *task);
    void (*done)(struct jetstream_task *task);
    bool ok;
    filterd_error error;
} jetstream_task;

void jetstream_start_task(const jetstream *self, nats_client *client, jetstream_task *task);

/* Calls `run` here and now, for a daemon that is starting. It does not call `done`. */
bool jetstream_run_task(const jetstream *self, nats_client *client, jetstream_task *task);

/* Makes the streams that are missing, and learns the cluster's shape. Only while starting. */
bool jetstream_open(jetstream *self, nats_client *client, const config *settings,
                    filterd_error *error);

/* The rest is for a task's `run`. `stream` and `subject` are whole names. */

/* Turns a status of nats.c into "cannot ACTION NAME in NATS". */
bool jetstream_check(natsStatus status, const char *action, const char *name, filterd_error *error);

/* Gives its Bytes, FirstSeq, FirstTime and LastSeq. */
bool jetstream_state(const jetstream *self, const char *stream, jsStreamState *out,
                     filterd_error *error);

/* The caller destroys the message, which is NULL if the stream has none at that position. */
bool jetstream_get(const jetstream *self, const char *stream, uint64_t position, natsMsg **out,
                   filterd_error *error);

bool jetstream_publish(const jetstream *self, const char *subject, const void *data, size_t size,
                       filterd_error *error);
