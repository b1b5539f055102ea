/* The models and streams being served, and a tick's way through them: admission, a batch, the
 * engines, and then the journal, the sender and the subscribers.
 *
 * hub_submit queues ticks and hub_flush runs them, as do a full batch and the end of each loop
 * turn. Other threads work only inside hub_flush, so the loop's thread may read any stream; flush
 * first to see what is queued. No callback of the hub may submit, flush or change a stream.
 *
 * With a background, work that proves dear leaves the loop, and its stream is busy: see queue.c.
 * Its ticks then get their outcomes after the flush, and its `state` has only the latest estimate.
 * All else about a stream is read or changed by a task. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/hub/lifecycle.h"

typedef struct hub hub;

/* Borrows all three. Several hubs may share the workers. */
hub *hub_new(const config *settings, stats *counters, workers *threads);
void hub_free(hub *self);

/* Borrows it. Without one, all work is done where it is asked for. */
void hub_set_background(hub *self, background *threads);

/* Whether any stream is; and a wait that blocks until none is, as hub_free does. */
bool hub_is_busy(const hub *self);
void hub_wait(hub *self);

pubsub *hub_pubsub(hub *self);
recent_set *hub_recent(hub *self);

/* Copies it. NULL removes it. */
void hub_set_journal(hub *self, const hub_journal *journal);

/* From now on ticks are refused with `storage` and this cause, which is copied; NULL ends that. */
void hub_set_failure(hub *self, const char *cause);
const char *hub_failure(const hub *self);

/* Stands in for the wall clock from now on, so that a log gives the same results to all readers. */
void hub_set_clock(hub *self, int64_t now);

/* Whoever saves a hub with a given clock also saves this, and restores it before the streams. */
hub_clock *hub_clock_of(hub *self);
int64_t hub_running(const hub *self);

/* Ticks */

#define HUB_MOST_TICKS 32 /* in one call: as many streams as can be on their way from memory */

/* How many may be submitted between two looks at the clock, if they are all of the costliest
 * model. */
size_t hub_ticks_in_time(hub *self);

/* Sets each tick's `known`, or leaves it NULL. That holds for any tick of the same name, for as
 * long as the hub is only submitted to and flushed. It is optional, and saves time for many. */
void hub_look_up(const hub *self, hub_tick *ticks, size_t count);

/* Queues the ticks that are admitted, and refuses the rest. */
void hub_submit(hub *self, const hub_tick *ticks, size_t count);

/* Applies the rules that need nothing of the stream, for a tick that will run elsewhere. Returns
 * its model, or NULL after refusing it. That model may be away if the sender sends once, and the
 * caller then parks the tick. */
hub_model *hub_admit(hub *self, const hub_tick *tick);

/* Counts a refusal for the daemon, and for the model and the stream that the name leads to. The
 * name is as much as is known: a stream's, a model's, a measurement or NULL. */
void hub_count_refusal(hub *self, const char *name, size_t size, rpc_code code, const char *cause);

/* Counts a tick as refused and tells its sender, after the outcomes of earlier ticks. The tick's
 * stream may be NULL. */
void hub_refuse(hub *self, const hub_tick *tick, rpc_code code, const char *cause);

void hub_flush(hub *self);

#define HUB_MOST_WAITING 1024 /* of one sender's ticks, and what it has submitted by then */

/* Of one sender's `away`: some 40,000 ticks of a small model, or 60 of one with 64 states. */
#define HUB_MOST_AWAY (256 << 10)

bool hub_sender_has_too_many_waiting(const hub *self, const hub_sender *sender);

/* Whether it must submit no more until it is `eased`. */
static inline bool hub_sender_is_full(const hub *self, const hub_sender *sender)
{
    return sender->away > HUB_MOST_AWAY ||
           (sender->waiting && hub_sender_has_too_many_waiting(self, sender));
}

/* Whether there is room to park more ticks of senders that send once. */
bool hub_can_park(const hub *self);

/* Stands for the senders of parked ticks. It logs their refusals, and none is parked twice. */
hub_sender *hub_nobody(hub *self);

/* Before a stop: parked ticks run after all. */
void hub_unpark(hub *self);

/* Flushes. The sender is not called again, though its waiting ticks still count. */
void hub_forget_sender(hub *self, hub_sender *sender);

/* Models */

/* The first by name, served or not; the rest follow through hh.next. */
hub_model *hub_models(hub *self);

hub_model *hub_find_model(hub *self, const char *name, size_t size);

/* The model that serves a stream of this name. */
rpc_code hub_model_of(hub *self, const char *stream, size_t size, hub_model **out,
                      filterd_error *error);

/* Flushes, then serves this version, unless its hash is in force. Takes over the reference to it,
 * and the source, which it leaves empty. Many streams would take long to switch, so each does so
 * when it is next found, walked to or swept. */
hub_model *hub_install(hub *self, const char *name, const filterd_model *version,
                       filterd_source *source);

/* Records why the files do not load, or with NULL that they do. Any version in force goes on. */
void hub_set_error(hub *self, const char *name, const char *message);

/* Stops serving it. Its streams go on if it returns, unless max_streams needed their room. */
void hub_retire(hub *self, hub_model *model);

/* Streams */

hub_stream *hub_find(hub *self, const char *name, size_t size);

/* Finds the stream, or adds it whatever max_streams says, for the caller to restore. NULL if memory
 * runs out. */
hub_stream *hub_add(hub *self, hub_model *model, const char *name, size_t size);

/* Once the caller has given an added stream its contents, which may be of another version. */
void hub_restored(hub_stream *stream, bool silent);

/* These two flush first. A reset is a task, and only a task may remove a busy stream. */
void hub_reset(hub *self, hub_stream *stream);
void hub_remove(hub *self, hub_stream *stream);

/* Switches streams to their models' versions, raises `silent` alarms and forgets expired streams.
 * Call it many times a second. False if it was still at work at the deadline, by the steady
 * clock. */
bool hub_sweep_until(hub *self, int64_t deadline);

/* Does to one stream what a sweep would. The hub must be flushed. NULL if the stream has gone. */
hub_stream *hub_sweep_stream(hub *self, hub_stream *stream);

/* From now on a sweep changes nothing, and only names the streams that are due, until `due` returns
 * false. It is for a hub that follows a log, where the caller records them first. */
void hub_defer_sweeps(hub *self, bool (*due)(void *context, const char *stream), void *context);

static inline void hub_sweep(hub *self)
{
    hub_sweep_until(self, INT64_MAX);
}

/* A pass over the streams of all models that may be put down between turns of the loop. */
typedef struct {
    hub *hub;
    hub_model *model;
    stream_walk streams; /* end it with stream_walk_end if it is given up */
    bool switches_none;  /* so a stream's state may be of another version than its model */
} hub_walk;

void hub_walk_begin(hub *self, hub_walk *walk);

/* The hub must be flushed. NULL at the end. */
hub_stream *hub_walk_next(hub_walk *walk);
