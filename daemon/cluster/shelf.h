/* What a cluster keeps in JetStream, and the calls on it that block. Any thread may make them.
 *
 *   stream         subjects                 holds
 *   NAME_log_P     NAME.log.P               partition P's batches since its oldest checkpoint
 *   NAME_reports   NAME.report.SESSION      what owners have lately sent each daemon
 *   NAME_models    NAME.model               every change of a model
 *   NAME_cursors   NAME.cursor              with --data, what each cursor stands for
 *   NAME_objects   NAME.object.KEY.CHUNK    models' files and checkpoints
 *
 * nats.c 3.4 has no object store, so objects are cut into messages here. None is ever changed, and
 * nothing rests on a conditional write. */
#pragma once

#include "daemon/cluster/bus.h"
#include "daemon/cluster/wire.h"

#define SHELF_MAX_PREFIX 48

/* A plain value, so that errands can copy it. */
typedef struct {
    jsCtx *jetstream;
    char prefix[SHELF_MAX_PREFIX + 1];
    size_t partitions, replicas; /* as the cluster was first made */
    size_t history_size;         /* to keep of each partition; 0 without --data */
    int64_t history_age;
} shelf;

/* Makes whatever is missing. */
bool shelf_open(shelf *self, bus *link, const config *settings, filterd_error *error);

/* A stream's name (separator '_') or a subject ('.'): the prefix, then the formatted rest. */
const char *shelf_name(const shelf *self, char out[BUS_SUBJECT_SIZE], char separator,
                       const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Turns a status of nats.c into "cannot ACTION NAME in NATS". */
bool shelf_check(natsStatus status, const char *action, const char *name, filterd_error *error);

/* From the stream of that name, for the caller to destroy. NULL if it has none at the position. */
bool shelf_get_message(const shelf *self, const char *name, uint64_t position, natsMsg **out,
                       filterd_error *error);

/* The position of the last message in NAME_part. */
bool shelf_last(const shelf *self, const char *part, uint64_t *out, filterd_error *error);

bool shelf_put(const shelf *self, const char *key, const filterd_bytes *object,
               filterd_error *error);
bool shelf_get(const shelf *self, const char *key, filterd_bytes *out, filterd_error *error);

/* Records a change, whose revision is its position. */
bool shelf_add_change(const shelf *self, const wire_model *change, filterd_error *error);

/* Appends a wire_model struct for each change past that revision. */
bool shelf_read_changes(const shelf *self, uint64_t after, filterd_bytes *out,
                        filterd_error *error);
