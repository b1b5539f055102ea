/* What a cluster keeps in JetStream, and the calls on it that block.
 *
 *   stream         subjects                 holds
 *   NAME_log_P     NAME.log.P               partition P's batches since its oldest checkpoint
 *   NAME_reports   NAME.report.SESSION      what owners have lately sent each daemon
 *   NAME_models    NAME.model               every change of a model
 *   NAME_cursors   NAME.cursor              with a history, what each cursor stands for
 *   NAME_alarms    NAME.alarm.P             with a webhook, the latest alarms
 *   NAME_objects   NAME.object.KEY.CHUNK    models' files and checkpoints
 *                  NAME.object.retention    a jetstream_retention */
#pragma once

#include "daemon/cluster/nats/client.h"
#include "proto/cluster/wire.h"

#define JETSTREAM_MAX_PREFIX 48

/* How much history the cluster keeps for replays. It is stored as it stands here. */
typedef struct {
    uint64_t format; /* 0 if the cluster has none stored */
    uint64_t size;   /* bytes, for all partitions; 0 for no history */
    int64_t age;
} jetstream_retention;

/* A plain value, of which each task has a copy. schema.h fills it in. */
typedef struct {
    natsConnection *connection; /* only in a task's copy, like `context` */
    jsCtx *context;
    char prefix[JETSTREAM_MAX_PREFIX + 1];
    size_t partitions, replicas; /* as the cluster was first made */
    jetstream_retention retention;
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

/* The rest is for a task's `run`. `stream` and `subject` are whole names. */

/* Turns a status of nats.c into "cannot ACTION NAME in NATS". */
bool jetstream_check(natsStatus status, const char *action, const char *name, filterd_error *error);

/* Gives its Bytes, FirstSeq, FirstTime and LastSeq. */
bool jetstream_state(const jetstream *self, const char *stream, jsStreamState *out,
                     filterd_error *error);

/* The caller destroys the message, which is NULL if the stream has none at that position. */
bool jetstream_get(const jetstream *self, const char *stream, uint64_t position, natsMsg **out,
                   filterd_error *error);

/* The same for the last message on a subject. */
bool jetstream_get_last(const jetstream *self, const char *stream, const char *subject,
                        natsMsg **out, filterd_error *error);

/* `position`, if given, gets where the message was stored. */
bool jetstream_publish(const jetstream *self, const char *subject, const void *data, size_t size,
                       uint64_t *position, filterd_error *error);
