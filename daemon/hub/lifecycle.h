/* What happens to a stream besides its ticks: alarms, resets, new versions of its model, expiry,
 * and the undoing of mistakes. Each change is told to the journal and to subscribers.
 *
 * A stream must have no tick in the batch when it is changed. Changes to its state are tasks, so
 * those of a large or busy stream happen later. */
#pragma once

#include "daemon/hub/batch.h"
#include "daemon/hub/clock.h"
#include "daemon/hub/pubsub.h"
#include "daemon/hub/task.h"

/* Is told of every change to the streams, in the order in which to repeat them. */
typedef struct {
    void *context;
    /* An accepted tick, with its time resolved. id may be NULL. */
    void (*tick)(void *context, hub_stream *stream, int64_t t, const double *values,
                 const stream_id *id);
    /* Any other change, as a replay's listener hears it. A removal is told before it happens. */
    void (*change)(void *context, hub_stream *stream, const stream_record *record);
    /* A new version. Its streams switch later, each with STREAM_NAMED. */
    void (*model)(void *context, hub_model *model);
} hub_journal;

/* The parts of the hub that these functions use. */
typedef struct {
    struct hub *hub;
    pubsub *pubsub;
    tick_batch *batch;
    hub_journal journal;
    hub_clock clock;
    bool mirrors; /* the streams are only copies of those that other hubs run */
} lifecycle;

/* A tick this far past the wall clock may be misdated. Clocks that are kept in time differ by
 * less. */
#define LIFECYCLE_AHEAD (5 * DURATION_SECOND)

void lifecycle_record(lifecycle *self, hub_stream *stream, stream_record_kind kind, int64_t t);

void lifecycle_reset(lifecycle *self, hub_stream *stream);

/* Brings the alarms in step with an accepted tick's estimate. A reading ends `silent`. */
void lifecycle_update_alarms(lifecycle *self, hub_stream *stream, const filterd_estimate *estimate,
                             bool has_reading);

/* Moves the stream to its model's version in force. What a change of names displaces is kept, and
 * comes back if the names do. False if memory ran out, and the stream is gone. */
bool lifecycle_switch(lifecycle *self, hub_stream *stream);

/* A busy stream's `model` is the version that its state has, from the first call to the second. */
void lifecycle_hold_version(hub_stream *stream);
void lifecycle_release_version(lifecycle *self, hub_stream *stream);

/* How long a sweep has nothing to do to the stream, by the running clock. */
int64_t lifecycle_wait(const lifecycle *self, const hub_stream *stream);

/* Raises `silent` and drops a lapsed undo. False if the stream has expired: that is announced, and
 * the caller removes it. */
bool lifecycle_sweep(lifecycle *self, hub_stream *stream);

/* A tick that jumps ahead of the clock would make all after it late. So the state before it is
 * kept, and if the ticks then return to where they were, the stream does too. */
typedef enum {
    DATE_PLAIN,
    DATE_JUMPS_AHEAD,
    DATE_RETURNS
} date_verdict;

/* For a tick at time t, which is `untimed` if the clock gave it that. `now` is the wall clock. It
 * is DATE_PLAIN unless the tick or the stream is LIFECYCLE_AHEAD past that. */
date_verdict lifecycle_judge_date(const lifecycle *self, const hub_stream *stream, int64_t t,
                                  bool untimed, int64_t now);
void lifecycle_follow_date(lifecycle *self, hub_stream *stream, date_verdict verdict, int64_t t);
