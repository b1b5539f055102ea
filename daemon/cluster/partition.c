#include "daemon/cluster/partition.h"

#include <inttypes.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/checkpoints.h"
#include "daemon/cluster/couriers.h"
#include "daemon/cluster/cursor.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/machine.h"
#include "proto/text/json.h"

#define RELOAD_MS 500
#define SWEEP_MS 500

/* A checkpoint is due when a successor would have this much to filter or to read again, or at this
 * age; but saving gets at most a tenth of the time and half of the bytes. */
#define REPLAY_TIME (DURATION_SECOND / 4)
#define REPLAY_SIZE (16 << 20)
#define CHECKPOINT_MS 30000

/* Estimates are kept coming for a silent daemon so long, should it only be frozen or cut off. */
#define FORGET_MS 120000

/* Loads a checkpoint or stores one. */
typedef struct {
    bus_errand errand;
    shelf shelf;
    size_t partition;
    uint64_t position;
    filterd_bytes state;
} transfer;

struct partition {
    cluster *owner;
    size_t number;
    machine *machine; /* NULL until the checkpoint has come */
    cursor *log;      /* NULL until it is restored */
    transfer *transfer;
    filterd_bytes state; /* being restored; or saved, and waiting for its reports to be stored */
    bool broken;
    cursor_doubt doubt;
    uint64_t next_load, next_sweep;

    uint64_t saved_position, saved_at, saved_reports;
    int64_t work, save_work; /* nanoseconds since the checkpoint; of making it */
    size_t read, save_size;

    pubsub_subscription *publisher;
    filterd_bytes subject, json;
};

static void unload(partition *self)
{
    if (self->transfer)
        self->transfer->errand.owner = NULL;
    if (self->log)
        cursor_free(self->log);
    if (self->machine && self->publisher)
        pubsub_unsubscribe(hub_pubsub(self->machine->view.hub), self->publisher);
    if (self->machine)
        machine_free(self->machine);
    filterd_bytes_free(&self->state);
    filterd_bytes_free(&self->subject);
    filterd_bytes_free(&self->json);
    *self = (partition){.owner = self->owner, .number = self->number, .doubt = self->doubt};
}

static void start_over(partition *self, const char *cause)
{
    if (cause)
        log_limited("partition %zu: %s; trying again", self->number, cause);
    unload(self);
    self->next_load = bus_now(self->owner->bus) + RELOAD_MS;
}

static void publish_estimate(void *context, const hub_update *update)
{
    partition *self = context;
    self->subject.size = self->json.size = 0;
    filterd_bytes_printf(&self->subject, "%s.", self->owner->host->config->nats_publish);
    for (const char *at = update->stream; *at; at++)
        filterd_bytes_append(&self->subject, *at == ' ' ? "%20" : at, *at == ' ' ? 3 : 1);
    wire_put_byte(&self->subject, 0);
    filterd_json_estimate(&self->json, filterd_model_describe(update->model), update->stream,
                          update->estimate);
    wire_require(&self->subject);
    wire_require(&self->json);
    bus_send(self->owner->bus, (const char *)self->subject.data, NULL, self->json.data,
             self->json.size);
}

cursor *partition_read_log(const cluster *owner, size_t number, uint64_t after)
{
    char stream[BUS_SUBJECT_SIZE], subject[BUS_SUBJECT_SIZE];
    shelf_name(&owner->shelf, stream, '_', "log_%zu", number);
    shelf_name(&owner->shelf, subject, '.', "log.%zu", number);
    return cursor_new(owner->bus, stream, subject, after);
}

static void restore(partition *self)
{
    cluster *owner = self->owner;
    filterd_error error;
    machine_result result = machine_restore(
        self->machine, (bytes_reader){self->state.data, self->state.size, false}, &error);
    if (result == MACHINE_FAILED)
        start_over(self, error.message);
    if (result != MACHINE_DONE)
        return;
    self->save_size = self->state.size;
    filterd_bytes_free(&self->state);
    self->saved_position = self->machine->position;
    self->saved_at = bus_now(owner->bus);
    self->machine->holes = self->doubt.given_up;
    /* A daemon that has had another owner's reports that far drops the warning as a repeat. */
    if (self->doubt.position > self->saved_position)
        self->machine->warn_at = self->doubt.position;
    if (owner->host->config->nats_publish)
        self->publisher = pubsub_subscribe(
            hub_pubsub(self->machine->view.hub),
            &(pubsub_subscriber){.pattern = ">", .context = self, .estimate = publish_estimate},
            NULL);
    self->log = partition_read_log(owner, self->number, self->saved_position);
    log_debug("partition %zu: owned, from position %" PRIu64, self->number, self->saved_position);
}

static bool run_load(bus_errand *errand)
{
    transfer *job = (transfer *)errand;
    return checkpoints_get_newest(&job->shelf, job->partition, &job->state, &errand->error);
}

static void on_loaded(bus_errand *errand)
{
    transfer *job = (transfer *)errand;
    partition *self = errand->owner;
    if (self) {
        self->transfer = NULL;
        self->state = job->state;
        if (errand->ok) {
            self->machine = machine_new(self->owner, self->number);
            restore(self);
        } else {
            start_over(self, errand->error.message);
        }
    } else {
        filterd_bytes_free(&job->state);
    }
    free(job);
}

static bool run_store(bus_errand *errand)
{
    transfer *job = (transfer *)errand;
    return checkpoints_put(&job->shelf, job->partition, job->position, &job->state, &errand->error);
}

static void on_stored(bus_errand *errand)
{
    transfer *job = (transfer *)errand;
    partition *self = errand->owner;
    if (self) {
        self->transfer = NULL;
        self->owner->checkpoints += errand->ok;
        if (!errand->ok) {
            log_limited("partition %zu: no checkpoint: %s", self->number, errand->error.message);
            self->saved_position = 0;
        }
    }
    filterd_bytes_free(&job->state);
    free(job);
}

static void start_transfer(partition *self, bool (*run)(bus_errand *), void (*done)(bus_errand *))
{
    self->transfer = memory_new(1, sizeof *self->transfer);
    *self->transfer = (transfer){.errand = {.owner = self, .run = run, .done = done},
                                 .shelf = self->owner->shelf,
                                 .partition = self->number,
                                 .position = self->saved_position,
                                 .state = self->state};
    self->state = (filterd_bytes){0};
    bus_start_errand(self->owner->bus, &self->transfer->errand);
}

static bool is_checkpoint_due(const partition *self, uint64_t now)
{
    uint64_t age = now - self->saved_at;
    if (self->machine->position == self->saved_position)
        return false;
    return age >= CHECKPOINT_MS ||
           age >= (uint64_t)self->owner->host->config->checkpoint_every / 1000000 ||
           (self->work > REPLAY_TIME && self->work > 10 * self->save_work) ||
           (self->read > REPLAY_SIZE && self->read > self->save_size);
}

/* A successor reports only what follows the checkpoint, so all before must be stored first. */
static void checkpoint(partition *self, uint64_t now)
{
    if (!self->state.size && is_checkpoint_due(self, now)) {
        int64_t began = clock_steady();
        machine_save(self->machine, &self->state);
        self->saved_position = self->machine->position;
        self->saved_at = now;
        self->saved_reports = couriers_mark(self->owner->couriers);
        self->save_work = clock_steady() - began;
        self->save_size = self->state.size;
        self->work = 0;
        self->read = 0;
    }
    if (self->state.failed) {
        log_limited("partition %zu: no checkpoint: out of memory", self->number);
        filterd_bytes_free(&self->state);
        self->state.failed = false;
    }
    if (self->state.size && couriers_have_stored(self->owner->couriers, self->saved_reports))
        start_transfer(self, run_store, on_stored);
}

/* What depends on a clock goes through the log, so that a successor repeats it. */
static void keep_time(partition *self)
{
    cluster *owner = self->owner;
    if (cursor_lag(self->log) < 2 && !owner->host->backend.trouble &&
        machine_needs_sweeps(self->machine))
        wire_put_byte(intake_record(owner->intake, self->number), RECORD_SWEEP);
    uint64_t clock = members_clock(owner->members);
    for (machine_session *at = self->machine->sessions; at; at = at->next) {
        if (!at->patterns.size || !at->missing_since || members_has(owner->members, at->id)) {
            at->missing_since = clock;
        } else if (clock > at->missing_since + FORGET_MS) {
            at->missing_since = clock;
            filterd_bytes *out = intake_record(owner->intake, self->number);
            wire_put_byte(out, RECORD_FORGET);
            filterd_bytes_u64(out, at->id);
        }
    }
}

void partition_chore(partition *self)
{
    uint64_t now = bus_now(self->owner->bus);
    if (self->broken) {
        start_over(self, NULL);
    } else if (!self->machine) {
        if (!self->transfer && now >= self->next_load && bus_is_connected(self->owner->bus))
            start_transfer(self, run_load, on_loaded);
    } else if (!self->log) {
        restore(self);
    } else {
        if (!self->transfer && bus_is_connected(self->owner->bus))
            checkpoint(self, now);
        if (now >= self->next_sweep) {
            self->next_sweep = now + SWEEP_MS;
            keep_time(self);
        }
    }
}

static void meet_hole(partition *self, uint64_t position)
{
    if (cursor_may_try_again(&self->doubt, position)) {
        if (self->doubt.tries == 1)
            log_warning("partition %zu: a batch is missing before %" PRIu64
                        " in this copy of the log; trying the others",
                        self->number, position);
        unload(self);
    } else {
        log_error("partition %zu: JetStream has lost a batch before %" PRIu64
                  "; going on without it",
                  self->number, position);
        self->machine->holes = position;
    }
}

bool partition_step(partition *self)
{
    bytes_reader batch;
    uint64_t position;
    if (!self->log || self->broken || couriers_are_full(self->owner->couriers) ||
        bus_is_congested(self->owner->bus) || !cursor_peek(self->log, &batch, &position))
        return false;
    if (position != self->machine->position + 1) {
        /* As a rule another owner has got further, and left a checkpoint. */
        log_limited("partition %zu: the log goes on at %" PRIu64 ", not %" PRIu64
                    "; looking for a later checkpoint",
                    self->number, position, self->machine->position + 1);
        self->broken = true;
        return false;
    }
    int64_t began = clock_steady();
    machine_result result = machine_apply(self->machine, batch);
    if (result == MACHINE_FAILED) {
        log_limited("partition %zu: a later release writes to it; upgrade this daemon",
                    self->number);
        self->broken = true;
    }
    if (result == MACHINE_HOLE)
        meet_hole(self, position);
    if (result != MACHINE_DONE)
        return false;
    self->work += clock_steady() - began;
    self->read += batch.size;
    cursor_advance(self->log);
    return true;
}

bool partition_claim(const partition *self, members_claim *out)
{
    if (self->log)
        *out = (members_claim){self->number, self->machine->position, cursor_lag(self->log),
                               self->machine->view.stats.streams};
    return self->log != NULL;
}

partition *partition_new(cluster *owner, size_t number)
{
    partition *self = memory_new(1, sizeof *self);
    *self = (partition){.owner = owner, .number = number};
    return self;
}

void partition_free(partition *self)
{
    unload(self);
    free(self);
}
