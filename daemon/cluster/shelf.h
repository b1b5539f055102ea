/* What a cluster keeps in JetStream, and the calls on it that block. Any thread may make them.
 *
 *   stream         subjects                 holds
 *   NAME_log_P     NAME.log.P               partition P's batches since its checkpoint
 *   NAME_reports   NAME.report.SESSION      what owners have lately sent each daemon
 *   NAME_models    NAME.model               every change of a model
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
} shelf;

/* Makes whatever is missing. */
bool shelf_open(shelf *self, bus *link, const config *settings, filterd_error *error);

/* A stream's name (separator '_') or a subject ('.'): the prefix, then the formatted rest. */
const char *shelf_name(const shelf *self, char out[BUS_SUBJECT_SIZE], char separator,
                       const char *format, ...) __attribute__((format(printf, 4, 5)));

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

/* Stores a partition's state at a position, then drops the log and the checkpoints before it. Two
 * daemons may do so at once, and in any order: the highest position counts. */
bool shelf_put_checkpoint(const shelf *self, size_t partition, uint64_t position,
                          const filterd_bytes *state, filterd_error *error);

/* Leaves `out` empty if there is none. */
bool shelf_get_checkpoint(const shelf *self, size_t partition, filterd_bytes *out,
                          filterd_error *error);
