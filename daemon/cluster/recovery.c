#include "daemon/cluster/recovery.h"

#include <inttypes.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/gateway/cursors.h"
#include "daemon/cluster/gateway/delivery.h"
#include "daemon/cluster/gateway/patterns.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/schema.h"

#define RETRY_MS 250
#define FILLERS_AT_ONCE 256 /* sent before an acknowledgement is awaited */

/* One stream in an audit. */
typedef struct {
    bool wanted, ok;
    bool filled;     /* it had lost messages */
    int64_t created; /* when JetStream made it */
    uint64_t known;  /* of a log: a position that it has reached */
    uint64_t held;   /* of a log: the hold that ends if all is well; or 0 */
} check;

/* A task that checks streams, and mends them. */
typedef struct {
    jetstream_task task;
    consumer_place report; /* the last that was received */
    bool report_lost;
    check checks[];
} audit;

struct recovery {
    cluster *node;
    audit *running;
    uint64_t generation, doubts; /* the client's, when they were last dealt with */
    uint64_t earliest, latest;   /* for the next audit */
    int64_t created[];           /* for each stream, as last seen; or 0 */
};

/* An empty log is moved on at once. Any other keeps its batches for the next owner. */
static bool fill_log(const jetstream *store, size_t partition, schema_stream log, check *of,
                     filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    jetstream_stream(store, name, "log_%zu", partition);
    jetstream_subject(store, subject, "log.%zu", partition);
    log_batch_head filler = log_batch_filler(of->known);
    uint64_t last = log.last;
    if (!log.count && of->known - last > FILLERS_AT_ONCE)
        js_PurgeStream(store->context, name, &(jsOptions){.Stream.Purge.Sequence = of->known},
                       NULL);
    for (uint64_t more = 0; last < of->known;) {
        while (more--)
            natsConnection_Publish(store->connection, subject, &filler, sizeof filler);
        if (!jetstream_publish(store, subject, &filler, sizeof filler, &last, error))
            return false;
        if (last <= of->known && !of->filled) {
            of->filled = true;
            log_error("partition %zu: JetStream has lost the batches at %" PRIu64 " to %" PRIu64,
                      partition, log.last + 1, of->known);
        }
        more = of->known - last > FILLERS_AT_ONCE ? FILLERS_AT_ONCE - 1 : of->known - last - 1;
    }
    return true;
}

/* The streams' files are synced one by one, so a cursor may have outlived a log's end. */
static bool note_last_cursor(audit *self, uint64_t last)
{
    const jetstream *store = &self->task.store;
    uint64_t *positions = memory_new(store->partitions, sizeof *positions);
    bool gone = false;
    bool ok = cursors_read(store, last, positions, &gone, &self->task.error);
    for (size_t i = 0; ok && i < store->partitions; i++)
        if (positions[i] > self->checks[SCHEMA_LOGS + i].known)
            self->checks[SCHEMA_LOGS + i].known = positions[i];
    free(positions);
    return ok || gone;
}

static bool find_last_report(audit *self, uint64_t last)
{
    const jetstream *store = &self->task.store;
    char name[NATS_SUBJECT_SIZE];
    natsMsg *message = NULL;
    if (self->report.position && self->report.position <= last &&
        !jetstream_get(store, jetstream_stream(store, name, "reports"), self->report.position,
                       &message, &self->task.error))
        return false;
    self->report_lost =
        self->report.position && (!message || natsMsg_GetTime(message) != self->report.time);
    natsMsg_Destroy(message);
    return true;
}

static bool check_stream(audit *self, size_t number)
{
    jetstream *store = &self->task.store;
    check *of = &self->checks[number];
    schema_stream found;
    if (!schema_provide(store, number, &found, &self->task.error))
        return false;
    of->created = found.created;
    if (number == SCHEMA_OBJECTS)
        return schema_read_retention(store, &self->task.error);
    if (number == SCHEMA_REPORTS)
        return find_last_report(self, found.last);
    if (number == SCHEMA_CURSORS)
        return !found.count || note_last_cursor(self, found.last);
    return number < SCHEMA_LOGS || found.last >= of->known ||
           fill_log(store, number - SCHEMA_LOGS, found, of, &self->task.error);
}

static bool run_audit(jetstream_task *task)
{
    audit *self = (audit *)task;
    bool all = true;
    for (size_t i = 0; i < SCHEMA_LOGS + task->store.partitions; i++)
        if (self->checks[i].wanted)
            all &= self->checks[i].ok = check_stream(self, i);
    return all;
}

static void hold_all(const recovery *self)
{
    for (size_t i = 0; i < self->node->store.partitions; i++)
        router_hold(self->node->router, i);
}

/* Whether the audit found a stream made anew, or a log that was short. */
static bool found_loss(recovery *self, const audit *job)
{
    bool found = false;
    for (size_t i = 0; i < SCHEMA_LOGS + self->node->store.partitions; i++) {
        const check *of = &job->checks[i];
        found |= of->filled || (of->created && self->created[i] && of->created != self->created[i]);
        self->created[i] = of->created ? of->created : self->created[i];
    }
    return found;
}

static void take_audit(recovery *self, const audit *job)
{
    cluster *node = self->node;
    self->running = NULL;
    if (job->report_lost)
        delivery_start_over(node->delivery);
    if (job->checks[SCHEMA_OBJECTS].ok)
        node->store.retention = job->task.store.retention;
    if (found_loss(self, job)) {
        node->losses++;
        hold_all(self);
    }
    for (size_t i = 0; i < node->store.partitions; i++) {
        const check *of = &job->checks[SCHEMA_LOGS + i];
        /* The patterns may have been lost too, and their answer shows whether a report was. */
        if (of->ok && of->held && router_release(node->router, i, of->held) && node->losses)
            patterns_send(node->patterns, i);
    }
    if (!job->task.ok) {
        log_limited("%s; trying again", job->task.error.message);
        self->earliest = cluster_now(node) + RETRY_MS;
        nats_client_doubt(node->client);
    }
}

static void on_audited(jetstream_task *task)
{
    if (task->owner)
        take_audit(task->owner, (audit *)task);
    free(task);
}

/* The partition's hold, if its owner has been heard since that began; or 0. */
static uint64_t hold_that_may_end(const cluster *node, size_t partition)
{
    const members_holding *held = members_holding_of(node->members, partition);
    uint64_t since = router_held_since(node->router, partition);
    return held->owner && (held->owner == members_list(node->members) || held->heard > since)
               ? since
               : 0;
}

/* Without a doubt it leaves out the logs that are not held. */
static void start_audit(recovery *self, bool doubt)
{
    cluster *node = self->node;
    audit *job =
        memory_new(1, sizeof *job + (SCHEMA_LOGS + node->store.partitions) * sizeof(check));
    job->task = (jetstream_task){.owner = self, .run = run_audit, .done = on_audited};
    job->report = doubt ? delivery_last_received(node->delivery) : (consumer_place){0};
    for (size_t i = 0; i < SCHEMA_LOGS; i++)
        job->checks[i].wanted = i != SCHEMA_CURSORS || node->cursors;
    for (size_t i = 0; i < node->store.partitions; i++) {
        uint64_t held = hold_that_may_end(node, i);
        uint64_t known = router_known_position(node->router, i),
                 seen = delivery_positions(node->delivery)[i];
        job->checks[SCHEMA_LOGS + i] =
            (check){.wanted = doubt || held, .known = known > seen ? known : seen, .held = held};
    }
    self->running = job;
    self->latest = cluster_now(node) + node->lease_ms;
    jetstream_start_task(&node->store, node->client, &job->task);
}

void recovery_turn(recovery *self)
{
    cluster *node = self->node;
    if (!nats_client_connection(node->client)) {
        hold_all(self);
        return;
    }
    uint64_t now = cluster_now(node), doubts = nats_client_doubts(node->client);
    if (self->running || now < self->earliest)
        return;
    /* A server that has restarted may have lost checkpoints or models, and no log shows that. */
    node->losses += self->generation != nats_client_generation(node->client);
    self->generation = nats_client_generation(node->client);
    bool doubt = doubts != self->doubts, due = doubt || now >= self->latest;
    for (size_t i = 0; !due && i < node->store.partitions; i++)
        due = hold_that_may_end(node, i);
    self->doubts = doubts;
    if (due)
        start_audit(self, doubt);
}

recovery *recovery_new(cluster *node)
{
    size_t streams = SCHEMA_LOGS + node->store.partitions;
    recovery *self = memory_new(1, sizeof *self + streams * sizeof *self->created);
    self->node = node;
    hold_all(self); /* the loss may have come before this daemon's start */
    return self;
}

void recovery_free(recovery *self)
{
    if (self->running)
        self->running->task.owner = NULL;
    free(self);
}
