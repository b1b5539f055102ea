#include "daemon/cluster/partition/owner.h"

#include <inttypes.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/schema.h"
#include "daemon/cluster/partition/alarm_log.h"
#include "daemon/cluster/partition/checkpoints.h"
#include "daemon/cluster/partition/snapshot.h"
#include "proto/text/json.h"

#define RELOAD_MS 500
#define RELOADS 4    /* in search of a checkpoint from which the log goes on */
#define CLOCK_MS 500 /* between the batches that keep a quiet partition's clock running */

/* A partition's turn, in nanoseconds. A tick may have to wait for that of each of the others. */
#define SLICE (SERVER_SLICE / 8)

#define MOST_DUE 256 /* streams that a sweep has named, and the log has yet to bring back */

/* A checkpoint is due when a successor would have this much to filter or to read again, or at this
 * age; but saving gets at most a tenth of the time and half of the bytes. */
#define REPLAY_TIME (DURATION_SECOND / 4)
#define REPLAY_SIZE (16 << 20)
#define CHECKPOINT_MS 30000

/* Estimates are kept coming for a silent daemon so long, should it only be frozen or cut off. */
#define FORGET_MS 120000

/* Fetches a checkpoint, loads it or stores one. It owns what it has. */
typedef struct {
    jetstream_task task;
    size_t partition;
    uint64_t position;
    snapshot saved;
    size_t size; /* of what it has stored */
    partition_state *state;
} transfer;

struct partition {
    cluster *node;
    size_t number;
    partition_state *state; /* NULL until the checkpoint has come, and while it is loaded */
    consumer *log;          /* NULL until it has been */
    transfer *transfer;
    snapshot saved; /* one that waits for its models or its reports, or is being saved */
    bool saving;
    bool has_chores, chores_first; /* see do_chore; the latter, after a batch */
    uint64_t named;                /* the state's `swept`, once all that were due have come back */
    bool broken;                   /* it is to start over at the next poll */
    bool must_rewind;              /* once the batch in hand has ended */
    consumer_rereads rereads;
    uint64_t next_load, next_beat;
    uint64_t losses;  /* the node's, at the last checkpoint */
    unsigned reloads; /* since it last applied a batch */

    /* Of the last checkpoint: its place, its time, the reporter's count, and what it cost. */
    uint64_t saved_position, saved_at, saved_reports;
    int64_t save_work;
    size_t save_size;

    /* Since then: nanoseconds of filtering, and bytes of the log. */
    int64_t work;
    size_t read;

    alarm_batch alarms;
    pubsub_subscription *published; /* with nats_publish */
    filterd_bytes subject, json;
};

static void unload(partition *self)
{
    members_claim(self->node->members, self->number, NULL);
    if (self->transfer)
        self->transfer->task.owner = NULL;
    if (self->log)
        consumer_free(self->log);
    if (self->state && self->published)
        pubsub_unsubscribe(hub_pubsub(self->state->hub), self->published);
    alarm_log_discard(self->node->alarm_log, &self->alarms);
    snapshot_free(&self->saved);
    if (self->state)
        state_free(self->state);
    filterd_bytes_free(&self->subject);
    filterd_bytes_free(&self->json);
    *self = (partition){.node = self->node,
                        .number = self->number,
                        .rereads = self->rereads,
                        .reloads = self->reloads};
}

static void start_over(partition *self, const char *cause)
{
    if (cause)
        log_limited("partition %zu: %s; trying again", self->number, cause);
    unload(self);
    self->next_load = cluster_now(self->node) + RELOAD_MS;
}

static void publish_estimate(void *context, const hub_update *update)
{
    partition *self = context;
    self->subject.size = self->json.size = 0;
    filterd_bytes_printf(&self->subject, "%s.", self->node->host->config->nats_publish);
    for (const char *at = update->stream; *at; at++)
        filterd_bytes_append(&self->subject, *at == ' ' ? "%20" : at, *at == ' ' ? 3 : 1);
    wire_put_byte(&self->subject, 0);
    filterd_json_estimate(&self->json, filterd_model_describe(update->model), update->stream,
                          update->estimate);
    wire_require(&self->subject);
    wire_require(&self->json);
    nats_client_publish(self->node->client, (const char *)self->subject.data, NULL, self->json.data,
                        self->json.size);
}

static void on_alarm(void *context, const alarm_notice *notice)
{
    partition *self = context;
    alarm_log_gather(self->node->alarm_log, &self->alarms, notice);
    server_tell_alarm(self->node->host, notice);
}

static void claim(const partition *self)
{
    members_claim(self->node->members, self->number,
                  &(heartbeat_claim){self->number, self->state->position, consumer_lag(self->log),
                                     self->state->stats.streams});
}

static bool name_due(void *context, const char *stream)
{
    partition *self = context;
    router_add(self->node->router, self->number,
               &(wire_record){.kind = RECORD_DUE, .text = stream});
    self->named = (self->named > self->state->swept ? self->named : self->state->swept) + 1;
    return self->named < self->state->swept + MOST_DUE;
}

static void follow_log(partition *self)
{
    cluster *node = self->node;
    self->saved_position = self->state->position;
    self->saved_at = cluster_now(node);
    self->losses = node->losses;
    self->state->holes = self->rereads.given_up;
    /* A daemon that has had another owner's reports that far drops the warning as a repeat. */
    if (self->rereads.position > self->saved_position)
        self->state->warn_at = self->rereads.position;
    if (node->host->config->nats_publish)
        self->published = pubsub_subscribe(
            hub_pubsub(self->state->hub),
            &(pubsub_subscriber){.pattern = ">", .context = self, .estimate = publish_estimate},
            NULL);
    pubsub_on_alarm(hub_pubsub(self->state->hub), on_alarm, self);
    hub_defer_sweeps(self->state->hub, name_due, self);
    self->log = state_read_log(self->state);
    claim(self);
    log_debug("partition %zu: owned, from position %" PRIu64, self->number, self->saved_position);
}

static bool run_fetch(jetstream_task *task)
{
    transfer *job = (transfer *)task;
    return checkpoints_get_newest(&task->store, job->partition, &job->saved.head, &task->error);
}

static bool run_load(jetstream_task *task)
{
    transfer *job = (transfer *)task;
    bool ok = snapshot_load(job->state, wire_reader(&job->saved.head), &task->error);
    snapshot_free(&job->saved);
    return ok;
}

static bool run_store(jetstream_task *task)
{
    transfer *job = (transfer *)task;
    snapshot_join(&job->saved);
    job->size = job->saved.head.size;
    bool ok = (!job->saved.head.failed || filterd_fail(&task->error, 0, "out of memory")) &&
              schema_read_retention(&task->store, &task->error) &&
              checkpoints_put(&task->store, job->partition, job->position, &job->saved.head,
                              &task->error);
    snapshot_free(&job->saved);
    return ok;
}

static void load(partition *self);

static void take_transfer(partition *self, transfer *job)
{
    const jetstream_task *task = &job->task;
    self->transfer = NULL;
    if (task->run == run_store) {
        self->node->checkpoints += task->ok;
        self->save_size = job->size;
        if (!task->ok) {
            log_limited("partition %zu: no checkpoint: %s", self->number, task->error.message);
            self->saved_position = 0;
            nats_client_doubt(self->node->client);
        }
    } else if (!task->ok) {
        start_over(self, task->error.message);
    } else if (task->run == run_fetch) {
        self->saved = job->saved;
        job->saved = (snapshot){0};
        self->save_size = self->saved.head.size;
        self->state = state_new(self->node, self->number, NULL);
        load(self);
    } else {
        self->state = job->state;
        job->state = NULL;
        follow_log(self);
    }
}

static void on_transferred(jetstream_task *task)
{
    transfer *job = (transfer *)task;
    if (task->owner)
        take_transfer(task->owner, job);
    if (job->state)
        state_free(job->state);
    snapshot_free(&job->saved);
    free(job);
}

static void start_transfer(partition *self, bool (*run)(jetstream_task *), partition_state *state)
{
    self->transfer = memory_new(1, sizeof *self->transfer);
    *self->transfer = (transfer){.task = {.owner = self, .run = run, .done = on_transferred},
                                 .partition = self->number,
                                 .position = self->saved_position,
                                 .saved = self->saved,
                                 .state = state};
    self->saved = (snapshot){0};
    jetstream_start_task(&self->node->store, self->node->client, &self->transfer->task);
}

static void load(partition *self)
{
    if (!snapshot_fetch_models(self->state, wire_reader(&self->saved.head)))
        return;
    start_transfer(self, run_load, self->state);
    self->state = NULL;
}

static bool is_checkpoint_due(const partition *self, uint64_t now)
{
    uint64_t age = now - self->saved_at;
    if (self->losses != self->node->losses && self->state->position)
        return true;
    if (self->state->position == self->saved_position)
        return false;
    return age >= CHECKPOINT_MS ||
           age >= (uint64_t)self->node->host->config->checkpoint_every / 1000000 ||
           (self->work > REPLAY_TIME && self->work > 10 * self->save_work) ||
           (self->read > REPLAY_SIZE && self->read > self->save_size);
}

static bool may_checkpoint(const partition *self)
{
    return !self->transfer && nats_client_connection(self->node->client) &&
           !router_held_since(self->node->router, self->number);
}

static void begin_checkpoint(partition *self)
{
    snapshot_begin(&self->saved, self->state);
    self->saving = true;
    self->saved_position = self->state->position;
    self->saved_at = cluster_now(self->node);
    self->saved_reports = reporter_count(self->node->reporter);
    self->losses = self->node->losses;
    self->work = self->save_work = 0;
    self->read = 0;
}

static void save_slice(partition *self, int64_t began)
{
    state_result result = snapshot_step(&self->saved, began + SLICE);
    self->save_work += clock_steady() - began;
    self->saving = result == STATE_WAITING;
    if (result == STATE_FAILED) {
        log_debug("partition %zu: a checkpoint is given up", self->number);
        snapshot_free(&self->saved);
        self->losses--; /* which makes another due */
        self->has_chores = false;
    }
}

/* A successor reports only what follows the checkpoint, so all before must be stored first. */
static void store_checkpoint(partition *self)
{
    if (self->saved.head.size && !self->saving && may_checkpoint(self) &&
        reporter_has_stored(self->node->reporter, self->saved_reports) &&
        alarm_log_has_stored(self->node->alarm_log, self->number, self->saved_position))
        start_transfer(self, run_store, NULL);
}

/* What takes turns with the batches: listings and surveys, a checkpoint, and the search for streams
 * that are due. The last two exclude each other, since a stream that goes spoils a checkpoint.
 * False if there is none to do. */
static bool do_chore(partition *self, bool after_batch)
{
    partition_state *state = self->state;
    int64_t began = clock_steady();
    bool switching = state_is_switching(state);
    bool more = !switching && walks_step(&state->walks, after_batch, began + SLICE / 2);
    bool is_swept = self->named <= state->swept;
    if (!self->saved.head.size && !switching && is_swept && may_checkpoint(self) &&
        is_checkpoint_due(self, cluster_now(self->node)))
        begin_checkpoint(self);
    self->has_chores = true;
    if (self->saving)
        save_slice(self, clock_steady());
    else
        self->has_chores = is_swept && !hub_sweep_until(state->hub, began + SLICE);
    return self->has_chores |= more;
}

/* What depends on a clock goes through the log, so that a successor repeats it. */
static void keep_time(partition *self)
{
    cluster *node = self->node;
    if (consumer_lag(self->log) < 2 && !node->host->backend.trouble) {
        self->named = 0; /* should JetStream have lost some */
        if (state_needs_clock(self->state))
            router_add(node->router, self->number, NULL);
    }
    uint64_t clock = members_clock(node->members);
    for (session *at = self->state->sessions.list; at; at = at->next) {
        if (!at->patterns.size || !at->missing_since || members_has(node->members, at->id)) {
            at->missing_since = clock;
        } else if (clock > at->missing_since + FORGET_MS) {
            at->missing_since = clock;
            router_add(node->router, self->number,
                       &(wire_record){.kind = RECORD_FORGET, .number = at->id});
        }
    }
}

void partition_poll(partition *self)
{
    uint64_t now = cluster_now(self->node);
    if (self->broken) {
        start_over(self, NULL);
    } else if (!self->state) {
        if (!self->transfer && now >= self->next_load && nats_client_connection(self->node->client))
            start_transfer(self, run_fetch, NULL);
    } else if (!self->log) {
        load(self);
    } else {
        claim(self); /* its lag grows even while it cannot step */
        /* If the log comes back shorter, senders must know where this owner will read on. */
        self->must_rewind |= !nats_client_connection(self->node->client);
        if (self->must_rewind && !self->state->origin) {
            consumer_rewind(self->log, self->state->position);
            self->must_rewind = false;
        }
        store_checkpoint(self);
        self->has_chores = true;
        if (now >= self->next_beat) {
            self->next_beat = now + CLOCK_MS;
            keep_time(self);
        }
    }
}

static void meet_hole(partition *self, uint64_t position)
{
    if (consumer_may_reread(&self->rereads, position)) {
        if (self->rereads.tries == 1)
            log_warning("partition %zu: a batch is missing before %" PRIu64
                        " in this copy of the log; trying the others",
                        self->number, position);
        unload(self);
    } else {
        log_error("partition %zu: JetStream has lost a batch before %" PRIu64
                  "; going on without it",
                  self->number, position);
        self->state->holes = position;
    }
}

/* The log has been trimmed past the state. As a rule another owner has got further, and has left a
 * checkpoint to start over from. True if none turns up, and it goes on without those batches. */
static bool cross_gap(partition *self, uint64_t position)
{
    uint64_t wanted = self->state->position + 1;
    if (self->reloads++ < RELOADS) {
        log_limited("partition %zu: the log goes on at %" PRIu64 ", not %" PRIu64
                    "; looking for a later checkpoint",
                    self->number, position, wanted);
        self->broken = true;
        return false;
    }
    log_error("partition %zu: JetStream has lost the checkpoint after the batches at %" PRIu64
              " to %" PRIu64 "; going on without their ticks",
              self->number, wanted, position - 1);
    self->state->position = position - 1;
    state_note_loss(self->state, position - 1);
    self->losses--; /* which makes a checkpoint due */
    return true;
}

static bool begin_batch(partition *self)
{
    consumer_message next;
    if (!consumer_peek(self->log, &next, 1) ||
        reporter_backlog(self->node->reporter) > REPORTER_ROOM ||
        (next.position != self->state->position + 1 && !cross_gap(self, next.position)))
        return false;
    bytes_reader batch = next.bytes;
    uint64_t position = next.position;
    uint64_t lost = self->state->lost;
    state_result result = state_begin(self->state, batch);
    if (result == STATE_WAITING && state_fetch_models(self->state, self->state->batch.models))
        result = state_begin(self->state, batch);
    if (self->state->lost > lost)
        log_error("partition %zu: going on without the batches at %" PRIu64 " to %" PRIu64
                  "; the ticks in them are lost, unless their daemon still awaits the answer",
                  self->number, position, self->state->lost);
    if (result == STATE_FAILED) {
        log_limited("partition %zu: a later release writes to it; upgrade this daemon",
                    self->number);
        self->broken = true;
    }
    if (result == STATE_HOLE)
        meet_hole(self, position);
    self->read += result == STATE_DONE ? batch.size : 0;
    return result == STATE_DONE;
}

bool partition_step(partition *self)
{
    if (!self->log || self->broken || hub_is_busy(self->state->hub))
        return false;
    if (!self->state->origin) {
        bool chores_first = self->chores_first;
        self->chores_first = false;
        if (chores_first && do_chore(self, true))
            return true;
        if (!begin_batch(self))
            return self->log && (self->has_chores || self->state->walks) && do_chore(self, false);
    }
    int64_t began = clock_steady();
    bool ended = state_work(self->state, began + SLICE);
    self->work += clock_steady() - began;
    if (ended) {
        alarm_log_add(self->node->alarm_log, &self->alarms,
                      (alarm_origin){self->number, self->state->position,
                                     hub_clock_wall(hub_clock_of(self->state->hub))});
        self->reloads = 0;
        self->chores_first = true;
        consumer_advance(self->log);
        claim(self);
    }
    return true;
}

partition *partition_new(cluster *node, size_t number)
{
    partition *self = memory_new(1, sizeof *self);
    *self = (partition){.node = node, .number = number};
    return self;
}

void partition_free(partition *self)
{
    unload(self);
    free(self);
}
