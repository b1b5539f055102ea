/* A cluster's streams run in the partitions' hubs. The daemon's own hub has mirrors of those that
 * are wanted here: they show the last estimate, for subscribers and the dashboard, and never run.
 */
#pragma once

#include "daemon/hub/hub.h"
#include "proto/cluster/report.h"

/* A model that a report names. */
typedef struct {
    const filterd_model *version; /* perhaps an earlier one than is in force */
    const rpc_template *form;
    hub_model *served; /* NULL if this daemon has never served it */
    bool in_force;     /* it serves this version */
    size_t size;       /* of its layout */
} mirror_model;

/* Starts as {0}. The caller frees both buffers. */
typedef struct {
    filterd_bytes values, frame;
    filterd_estimate estimate;
    int64_t wall, steady; /* the caller sets the clocks, once for many estimates */
} mirror_scratch;

/* An estimate or a confirmation. It is valid until the scratch is used again. */
hub_update mirror_unpack(const mirror_model *model, const report_item *item,
                         mirror_scratch *scratch);

/* Starts to fetch all that mirror_publish touches. The mirror may be NULL. */
static inline void mirror_prefetch(const hub_stream *mirror)
{
    if (!mirror)
        return;
    for (size_t at = offsetof(hub_stream, sole); at < offsetof(hub_stream, ahead);
         at += MEMORY_ALIGNMENT)
        __builtin_prefetch((const char *)mirror + at, 1);
    filterd_stream_prefetch(mirror->named.state);
}

/* Each takes an item of its kind. Subscribers get the estimate and the event. `known` is the
 * mirror, or NULL to have it looked up. */
void mirror_publish(hub *front, hub_stream *known, const mirror_model *model,
                    const report_item *item, mirror_scratch *scratch);
void mirror_set_status(hub *front, const mirror_model *model, const report_item *item,
                       mirror_scratch *scratch);
void mirror_announce(hub *front, const report_item *item);
