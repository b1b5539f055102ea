#include "daemon/cluster/partition/rereader.h"

#include "daemon/base/log.h"
#include "daemon/cluster/partition/checkpoints.h"
#include "daemon/cluster/partition/snapshot.h"
#include "proto/rpc/names.h"

#define RETRY_MS 500

/* For one stay on a thread, which others need too. */
#define MOST_BATCHES 512
#define MOST_TIME (DURATION_SECOND / 50)

#define FALLEN_BEHIND "the replay fell so far behind that its part of the log was deleted"

/* Which of a session's batches the listener has heard. It goes by their numbers, since a batch may
 * lie elsewhere in another replica of the log. */
typedef struct {
    uint64_t session, batch; /* the last that was told in full */
    uint64_t told, read;     /* digests of the estimates up to it: as told, and in this reading */
    uint32_t next_from;      /* the state's `heard_from` for the batch after it */
} progress;

struct rereader {
    jetstream_task task; /* first, so that it can be cast back. Its error is the rereader's */
    cluster *node;
    rereader_options options;
    bool busy, failed, abandoned;
    void (*on_freed)(void *context);
    void *context;
    uint64_t target;              /* of its last stay on a thread */
    bool near;                    /* it has reached that */
    uint64_t next_load, deadline; /* it fails if it makes no progress by the latter */

    filterd_bytes saved; /* the checkpoint */
    bool gone;           /* the history no longer reaches that far */
    bool begun;          /* a checkpoint has been loaded, so the options' position is final */
    uint64_t base;       /* the latest position at which a new reading may begin */
    bool whole;          /* it runs all of the partition's streams, not only those that match */
    partition_state *state;
    pubsub_subscription *subscription;
    bool loaded, again; /* the latter: from an earlier checkpoint */
    bool looked_back;
    consumer *log;
    consumer_rereads rereads;

    consumer_message batches[MOST_BATCHES];
    size_t count, done;
    state_result result; /* of beginning the last */
    bool lost;
    filterd_bytes sessions; /* a `progress` for each */
    progress *origin;       /* of the batch in hand */
    bool telling;           /* the listener hears that batch */
    uint64_t digest;        /* of its estimates, if it lies past `base` */
    char pattern[];
};

static bool is_heard(const rereader *self)
{
    return self->telling && self->state->ticks >= self->state->heard_from;
}

static void on_estimate(void *context, const hub_update *update)
{
    rereader *self = context;
    const stream_listener *to = &self->options.listener;
    const filterd_estimate *estimate = update->estimate;
    size_t size = filterd_model_describe(update->model)->layout.size * sizeof(double);
    if (self->state->position > self->base)
        self->digest += wire_digest(estimate->values, size) * (2 * estimate->seq + 1);
    if (to->estimate && is_heard(self))
        to->estimate(to->context, update->stream, update->model, estimate);
}

static void on_change(void *context, hub_stream *stream, const stream_record *record)
{
    rereader *self = context;
    const stream_listener *to = &self->options.listener;
    if (to->change && is_heard(self) && names_match(self->pattern, stream->named.name))
        to->change(to->context, stream->named.name, record);
}

/* A late tick's estimate has the newest tick's time. */
static void on_tick(void *context, hub_stream *stream, int64_t t, const double *values,
                    const stream_id *id)
{
    (void)values, (void)id;
    if (t < filterd_stream_time(stream->named.state))
        on_change(context, stream, &(stream_record){.kind = STREAM_TICK, .t = t});
}

static void unload(rereader *self)
{
    if (self->log)
        consumer_free(self->log);
    if (self->state) {
        pubsub_unsubscribe(hub_pubsub(self->state->hub), self->subscription);
        state_free(self->state);
    }
    self->log = NULL;
    self->state = NULL;
    self->loaded = self->again = self->near = self->telling = false;
    self->count = self->done = 0;
    self->result = STATE_DONE;
    self->deadline = self->target = 0;
}

static void fail(rereader *self, const char *cause)
{
    self->failed = true;
    filterd_error_set(&self->task.error, 0, "%s", cause);
}

static bool run_fetch(jetstream_task *task)
{
    rereader *self = (rereader *)task;
    self->saved.size = 0;
    return checkpoints_get_base(&task->store, self->options.partition, self->base,
                                self->begun ? INT64_MAX : self->options.since, &self->saved,
                                &self->gone, &task->error);
}

static void on_returned(jetstream_task *task)
{
    rereader *self = (rereader *)task;
    self->busy = false;
    if (self->abandoned)
        rereader_free(self, self->on_freed, self->context);
    else if (self->gone)
        fail(self, FALLEN_BEHIND);
}

static const hub_stream *only_stream(const rereader *self)
{
    return hub_find(self->state->hub, self->pattern, strlen(self->pattern));
}

static void begin_state(rereader *self)
{
    self->task.ok = false;
    self->state = state_new(self->node, self->options.partition, self->whole ? ">" : self->pattern);
    self->subscription = pubsub_subscribe(
        hub_pubsub(self->state->hub),
        &(pubsub_subscriber){.pattern = self->pattern, .context = self, .estimate = on_estimate},
        NULL);
    hub_set_journal(self->state->hub,
                    &(hub_journal){.context = self, .tick = on_tick, .change = on_change});
}

/* Tells of the alarms that are on as it begins. */
static void tell_alarms(rereader *self)
{
    const stream_listener *to = &self->options.listener;
    stream_record turn = {STREAM_ALARM, .at = STREAM_LONG_AGO, .on = true};
    const char *names[FILTERD_MAX_ALARMS + 1];
    const hub_stream *stream = to->change ? only_stream(self) : NULL;
    for (size_t count = stream ? hub_alarm_names(stream, names) : 0, i = 0; i < count; i++) {
        turn.alarm = names[i];
        to->change(to->context, stream->named.name, &turn);
    }
}

static void load(rereader *self)
{
    self->failed = !snapshot_load(self->state, wire_reader(&self->saved), &self->task.error);
    filterd_bytes_free(&self->saved);
    const hub_stream *stream = self->failed ? NULL : only_stream(self);
    int64_t *since = &self->options.since;
    /* An outage shows only beside the ticks before it. */
    if (!self->begun && !self->looked_back && stream && *since != INT64_MAX &&
        *since > stream->named.seen &&
        health_is_overdue(&stream->health, *since - stream->named.seen)) {
        *since = stream->named.seen - 1;
        self->again = self->looked_back = true;
        return;
    }
    if (!self->begun && *since != INT64_MAX) {
        self->base = self->options.position = self->state->position;
        tell_alarms(self);
    }
    self->begun = self->loaded = true;
    self->state->holes = self->rereads.given_up;
}

static progress *progress_of(rereader *self, uint64_t id)
{
    progress *all = (progress *)self->sessions.data;
    for (size_t i = 0; i < self->sessions.size / sizeof *all; i++)
        if (all[i].session == id)
            return &all[i];
    progress *added = wire_add(&self->sessions, sizeof *added);
    *added = (progress){.session = id};
    return added;
}

static bool begin_batch(rereader *self, consumer_message batch)
{
    partition_state *state = self->state;
    if (batch.position != state->position + 1) {
        fail(self, FALLEN_BEHIND);
        return false;
    }
    uint64_t lost = state->lost;
    self->result = state_begin(state, batch.bytes);
    self->lost |= state->lost > lost && batch.position > lost;
    if (self->result == STATE_FAILED)
        fail(self, "a later release has written to the log");
    self->origin = progress_of(self, state->batch.head.session);
    self->telling =
        batch.position > self->options.position && state->batch.head.number > self->origin->batch;
    state->heard_from = self->telling ? self->origin->next_from : 0;
    self->digest = 0;
    return self->result == STATE_DONE;
}

static void end_batch(rereader *self)
{
    progress *of = self->origin;
    uint64_t number = self->state->batch.head.number;
    of->read += self->digest;
    if (self->telling)
        *of = (progress){of->session, number, of->read, of->read, 0};
    if (number == of->batch && of->read != of->told)
        fail(self,
             "JetStream's copies of the log disagree, and some estimates that were sent are wrong");
    self->done++;
}

static void apply(rereader *self, int64_t deadline)
{
    const rereader_options *options = &self->options;
    while (self->done < self->count && !self->failed && !self->lost &&
           (self->state->origin || begin_batch(self, self->batches[self->done])) &&
           state_work(self->state, deadline)) {
        end_batch(self);
        if (clock_steady() > deadline ||
            (options->is_full && options->is_full(options->listener.context)))
            break;
    }
}

static void work(uv_work_t *request)
{
    rereader *self = (rereader *)request;
    if (self->loaded)
        apply(self, clock_steady() + MOST_TIME);
    else
        load(self);
}

static void after_work(uv_work_t *request, int status)
{
    (void)status;
    on_returned((jetstream_task *)request);
}

static rereader_status start_work(rereader *self)
{
    self->busy = true;
    self->deadline = 0;
    uv_queue_work(self->node->host->loop, &self->task.work, work, after_work);
    return REREADER_BUSY;
}

/* Only a reading that begins where the last did can be compared with it. */
static void start_over(rereader *self, uint64_t base)
{
    progress *all = (progress *)self->sessions.data;
    for (size_t i = 0; i < self->sessions.size / sizeof *all; i++) {
        all[i].told = base <= self->base ? all[i].told : 0;
        all[i].read = 0;
    }
    self->base = base > self->base ? base : self->base;
    unload(self);
}

/* Deals with whatever ended the last stretch. */
static void review(rereader *self)
{
    partition_state *state = self->state;
    for (consumer_message passed; self->done; self->done--) {
        consumer_peek(self->log, &passed, 1);
        consumer_advance(self->log);
    }
    if (state->unsure) { /* the batch is taken again, beside the streams that do not match */
        self->whole = true;
        rereader_rest(self);
    } else if (self->result == STATE_HOLE) {
        self->result = STATE_DONE;
        self->lost = !consumer_may_reread(&self->rereads, state->position + 1);
        if (self->lost)
            state->holes = state->position + 1;
        else
            start_over(self, self->base);
    } else if (self->result == STATE_WAITING && state_fetch_models(state, state->batch.models)) {
        self->result = STATE_DONE;
    }
}

static rereader_status read_on(rereader *self, uint64_t target, bool here)
{
    self->log = self->log ? self->log : state_read_log(self->state);
    if (self->state->position >= target && !self->state->origin)
        return REREADER_ARRIVED;
    size_t come = consumer_peek(self->log, self->batches, MOST_BATCHES);
    for (self->count = 0; self->count < come; self->count++)
        if (self->count && self->batches[self->count].position > target)
            break;
    if (!self->count || self->result == STATE_WAITING)
        return REREADER_WAITING;
    self->target = target;
    if (!here || !self->near)
        return start_work(self);
    self->deadline = 0;
    apply(self, clock_steady() + SERVER_SLICE / 2);
    return REREADER_MOVED;
}

static rereader_status advance(rereader *self, uint64_t target, bool here)
{
    cluster *node = self->node;
    if (self->log) {
        self->near |= self->target && self->state->position >= self->target;
        review(self);
    }
    if (self->lost) {
        self->lost = false;
        log_limited("partition %zu: a replay lacks some batches", self->options.partition);
        return REREADER_LOSS;
    }
    if (self->again)
        unload(self);
    if (self->loaded)
        return read_on(self, target, here);
    if (self->task.ok)
        begin_state(self);
    if (self->state)
        return snapshot_fetch_models(self->state, wire_reader(&self->saved)) ? start_work(self)
                                                                             : REREADER_WAITING;
    if (self->deadline && cluster_now(node) < self->next_load)
        return REREADER_WAITING; /* NATS may be electing a leader */
    self->next_load = cluster_now(node) + RETRY_MS;
    self->busy = true;
    self->task = (jetstream_task){.run = run_fetch, .done = on_returned};
    jetstream_start_task(&node->store, node->client, &self->task);
    return REREADER_BUSY;
}

rereader_status rereader_step(rereader *self, uint64_t target, bool here, filterd_error *error)
{
    uint64_t now = cluster_now(self->node);
    if (self->busy)
        return REREADER_BUSY;
    if (self->deadline && now > self->deadline)
        fail(self, "NATS has not given the replay its log or its models for 30 s");
    if (self->failed) {
        *error = self->task.error;
        return REREADER_FAILED;
    }
    rereader_status status = advance(self, target, here);
    if (!self->deadline && (status == REREADER_WAITING || (self->busy && !self->state)))
        self->deadline = now + CLUSTER_PATIENCE_MS;
    return status;
}

bool rereader_is_busy(const rereader *self)
{
    return self->busy;
}

int64_t rereader_time(const rereader *self)
{
    return hub_clock_of(self->state->hub)->given;
}

int64_t rereader_seen(const rereader *self)
{
    return only_stream(self) ? only_stream(self)->named.seen : 0;
}

void rereader_rest(rereader *self)
{
    if (!self->loaded)
        return;
    bool within = self->state->origin;
    if (within && self->telling && self->state->ticks >= self->origin->next_from)
        self->origin->next_from = self->state->ticks + !self->state->unsure;
    start_over(self, self->state->position - within);
}

rereader *rereader_new(cluster *node, const rereader_options *options)
{
    size_t size = strlen(options->pattern) + 1;
    rereader *self = memory_new(1, sizeof *self + size);
    self->node = node;
    self->options = *options;
    self->base = options->position;
    memcpy(self->pattern, options->pattern, size);
    return self;
}

void rereader_free(rereader *self, void (*done)(void *context), void *context)
{
    if (self->busy) {
        self->abandoned = true;
        self->on_freed = done;
        self->context = context;
        if (self->log)
            consumer_stop(self->log);
        return;
    }
    unload(self);
    filterd_bytes_free(&self->saved);
    filterd_bytes_free(&self->sessions);
    free(self);
    if (done)
        done(context);
}
