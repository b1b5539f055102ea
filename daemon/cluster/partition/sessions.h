/* The daemons that a partition has heard from, what each subscribes to, and the reports for them.
 */
#pragma once

#include "daemon/cluster/partition/reporter.h"
#include "proto/cluster/report.h"

/* A model as the log has named it, and as the partition's hub serves it. */
typedef struct partition_model {
    wire_model named;
    hub_model *model;
    stream_walk unsaved; /* snapshot.c's own */
    struct partition_model *next;
} partition_model;

typedef struct session {
    struct sessions *all;
    uint64_t id, batch;          /* the latter, the last that was applied */
    uint64_t reported;           /* the position of its last report */
    filterd_bytes patterns;      /* each terminated */
    filterd_bytes subscriptions; /* a pointer for each */
    bool interrupted;            /* batches may have been lost since its last */
    uint64_t missing_since;      /* the owner's to use */

    /* The report in the making. */
    report_writer *report; /* or NULL */
    uint64_t format;
    filterd_bytes models, forms; /* those that it names, and a pointer to the form of each */

    /* The last estimate and event. Several of its patterns may match a stream. */
    const char *last_stream;
    uint64_t last_seq;
    pubsub_event last_event;

    struct session *prev, *next, *next_reporting;
} session;

/* Starts as {0}, with the first four set. */
typedef struct sessions {
    hub *hub;
    reporter *reporter; /* NULL in a replay, which keeps no patterns and must add no items */
    const struct members *members;
    size_t partition;
    partition_model *models;
    session *list; /* the one heard last is last */
    size_t count;
    session *reporting;
} sessions;

void sessions_free(sessions *self);

session *sessions_find(const sessions *self, uint64_t id);

/* Finds or adds it, as the one heard last. */
session *sessions_hear(sessions *self, uint64_t id);

/* Replaces its patterns. */
void session_subscribe(session *self, bytes_reader patterns);

/* These add to its report. */
void session_add_item(session *self, const report_item *item);
void session_add_outcome(session *self, const hub_outcome *outcome); /* the tag: a tick's place */
void session_add_status(session *self, const hub_stream *stream);

/* Ends every report, and hands it to the reporter. The batch's origin, if any, gets one. */
void sessions_report(sessions *self, session *origin, uint64_t position);
