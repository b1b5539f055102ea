/* A partition's state, as its log makes it: a hub, its models, and the sessions that it has heard.
 * It reads no clock, so every daemon gets the same state and reports from the
 * same batches. */
#pragma once

#include "daemon/cluster/catalog.h"
#include "daemon/cluster/couriers.h"

/* Kept so that a batch which is sent again after a long freeze is still known for a repeat. */
#define MACHINE_MAX_SESSIONS 4096

typedef struct machine machine;

typedef struct machine_model {
    wire_model named;
    hub_model *model;
    struct machine_model *next;
} machine_model;

typedef struct machine_session {
    machine *machine;
    uint64_t id, batch;     /* the last that was applied */
    uint64_t reported;      /* the position of its last report */
    filterd_bytes patterns; /* each terminated */
    filterd_bytes subscriptions;
    uint64_t missing_since; /* the owner's to use */

    /* The report in the making. */
    couriers_sheet *sheet; /* or NULL */
    filterd_bytes models, forms;
    const rpc_template *last_form; /* with its place in `forms` and the bytes of its values */
    uint16_t last_place;
    size_t last_width;
    const char *last_stream; /* with these two: several of its patterns may match */
    uint64_t last_seq;
    pubsub_event last_event;
    struct machine_session *prev, *next, *next_reporting;
} machine_session;

struct machine {
    hub_sender sender; /* first, so that it can be cast back */
    server view;       /* only hub, config and stats: what queries need */
    config settings;
    catalog *catalog;
    couriers *couriers;
    size_t partition;
    uint64_t position;
    machine_model *models;
    machine_session *sessions; /* the one heard last is last */
    size_t session_count;

    const char *followed; /* see machine_follow; or NULL */
    size_t skipped;       /* no fewer than the streams that it has left out */
    bool unsure;

    uint64_t holes;   /* the position up to which it goes on in spite of them */
    uint64_t warn_at; /* or 0: where to tell subscribers that reports before it may be wrong */

    machine_session *origin, *reporting; /* of the batch in hand */
    filterd_bytes outdated, result;
};

machine *machine_new(const cluster *owner, size_t partition);
void machine_free(machine *self);

/* For a new machine: it is to run only the streams that match, and to report to no daemon. The
 * pattern is not copied. It becomes `unsure` in a batch whose outcome may depend on how many others
 * there are. */
void machine_follow(machine *self, const char *pattern);

/* For when a stream may begin, or a dormant one wake. */
static inline void machine_doubt(machine *self)
{
    self->unsure |=
        self->skipped && self->view.stats.streams + self->skipped >= self->settings.max_streams;
}

typedef enum {
    MACHINE_DONE,
    MACHINE_WAITING, /* for a model; nothing has changed */
    MACHINE_HOLE,    /* its session's last batch is missing; nothing has changed */
    MACHINE_FAILED
} machine_result;

/* Applies the batch at the next position. It fails only for a later release's format. */
machine_result machine_apply(machine *self, bytes_reader batch);

/* Whether it has a stream that `silent` or `expire` applies to. */
bool machine_needs_sweeps(const machine *self);

/* For snapshot.c. */
bool machine_has_versions(machine *self, bytes_reader models);
void machine_switch(machine *self, const wire_model *named);

/* records.c */

typedef struct {
    const char *text; /* NULL if the machine does not follow it */
    uint32_t size, value_count;
} machine_name;

/* The batch in hand. */
typedef struct {
    machine *machine;
    bytes_reader records;       /* those still to come */
    uint32_t ticks, name_count; /* so far */
    machine_name names[WIRE_MAX_NAMES];
} machine_batch;

/* Each takes one record of its kind at least, or fails the input. */
void records_take_ticks(machine_batch *batch);
void records_take_sequels(machine_batch *batch);

/* snapshot.c */

void machine_save(const machine *self, filterd_bytes *out);

/* Into a new machine, which after a failure is only fit to be freed. No bytes leave it new. */
machine_result machine_restore(machine *self, bytes_reader in, filterd_error *error);

/* sessions.c */

machine_session *sessions_find(machine *self, uint64_t id);

/* Finds or adds it, as the one heard last. */
machine_session *sessions_hear(machine *self, uint64_t id);
void sessions_drop(machine *self, machine_session *session);
void sessions_watch(machine_session *session, bytes_reader patterns);

/* Reports how each stream that matches stands. */
void sessions_survey(machine_session *session, const char *pattern);

/* Where to append an item to its report. */
filterd_bytes *sessions_items(machine_session *session);

/* Reports to the batch's origin; the tag is the tick's place. */
void sessions_tell_outcome(hub_sender *sender, const hub_outcome *outcome);

/* Ends every report. `batch` is the origin's. */
void sessions_report(machine *self, uint64_t batch);
