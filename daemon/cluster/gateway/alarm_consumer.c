#include "daemon/cluster/gateway/alarm_consumer.h"

#include <inttypes.h>

#include "core/base/duration.h"
#include "daemon/base/log.h"
#include "daemon/cluster/partition/alarm_log.h"

#define DURABLE "webhook"
#define PULL "{\"batch\":1,\"expires\":2000000000}" /* nanoseconds */
#define UNANSWERED_MS 3000
#define RETRY_MS 500
#define LEAST_LOAN_MS 2000 /* for which a silent daemon keeps an alarm; else a lease */
#define RENEW_MS 250

/* The numbers at the end of a delivery's reply subject. */
typedef struct {
    uint64_t position, delivery, pending;
} delivery_numbers;

typedef struct {
    alarm_queue shared; /* first, so that it can be cast back */
    cluster *node;
    nats_subscription inbox;
    natsMsg *held; /* the alarm on loan to this daemon; or NULL */
    delivery_numbers last;
    char finished[64]; /* the start of the last alarm's JSON, with its id */
    uint64_t next_request;
    bool asked; /* a pull has had no answer yet */
    struct provision *provision;
} alarm_consumer;

typedef struct provision {
    jetstream_task task;
    size_t size;
    int64_t loan;
} provision;

static bool provide(jetstream_task *task)
{
    const provision *job = (provision *)task;
    char name[NATS_SUBJECT_SIZE];
    jetstream_stream(&task->store, name, "alarms");
    if (!alarm_log_provide(&task->store, job->size, &task->error))
        return false;
    jsConsumerInfo *info = NULL;
    jsConsumerConfig wanted;
    jsConsumerConfig_Init(&wanted);
    wanted.Durable = DURABLE;
    wanted.DeliverPolicy = js_DeliverAll;
    wanted.AckPolicy = js_AckExplicit;
    wanted.AckWait = job->loan;
    wanted.MaxAckPending = 1;
    natsStatus status = js_GetConsumerInfo(&info, task->store.context, name, DURABLE, NULL, NULL);
    if (status == NATS_NOT_FOUND)
        status = js_AddConsumer(&info, task->store.context, name, &wanted, NULL, NULL);
    jsConsumerInfo_Destroy(info);
    return jetstream_check(status, "create the consumer of", name, &task->error);
}

static void on_provided(jetstream_task *task)
{
    alarm_consumer *self = task->owner;
    if (self)
        self->provision = NULL;
    if (self && !task->ok)
        log_limited("webhook: %s; trying again", task->error.message);
    free(task);
}

static provision plan_provision(const cluster *node)
{
    uint64_t loan_ms = node->lease_ms > LEAST_LOAN_MS ? node->lease_ms : LEAST_LOAN_MS;
    return (provision){.task = {.run = provide, .done = on_provided},
                       .size = node->host->config->webhook_queue,
                       .loan = (int64_t)loan_ms * (DURATION_SECOND / 1000)};
}

static void answer(alarm_consumer *self, const char *word)
{
    nats_client_publish(self->node->client, natsMsg_GetReply(self->held), NULL, word, strlen(word));
    self->next_request = cluster_now(self->node) + RENEW_MS;
}

static void pull(alarm_consumer *self)
{
    char name[NATS_SUBJECT_SIZE], subject[2 * NATS_SUBJECT_SIZE];
    snprintf(subject, sizeof subject, "$JS.API.CONSUMER.MSG.NEXT.%s." DURABLE,
             jetstream_stream(&self->node->store, name, "alarms"));
    nats_client_publish(self->node->client, subject, self->inbox.subject, PULL, strlen(PULL));
    self->next_request = cluster_now(self->node) + UNANSWERED_MS;
    self->asked = true;
}

static const char *first(alarm_queue *shared)
{
    const alarm_consumer *self = (alarm_consumer *)shared;
    return self->held ? alarm_log_body(natsMsg_GetData(self->held)) : NULL;
}

static void finish(alarm_queue *shared)
{
    alarm_consumer *self = (alarm_consumer *)shared;
    snprintf(self->finished, sizeof self->finished, "%s", first(shared));
    answer(self, "+ACK");
    natsMsg_Destroy(self->held);
    self->held = NULL;
    shared->waiting = self->last.pending;
    pull(self);
}

/* The subject is $JS.ACK.STREAM.CONSUMER.TRIES.POSITION.DELIVERY.TIME.PENDING. Positions that pass
 * without a delivery are alarms that the full stream has dropped. */
static void count(alarm_consumer *self, const char *subject)
{
    const char *at = strstr(subject, "." DURABLE ".");
    uint64_t numbers[5] = {0};
    at = at ? at + strlen("." DURABLE) : "";
    for (size_t i = 0; i < COUNT_OF(numbers) && *at; i++)
        numbers[i] = strtoull(at + 1, (char **)&at, 10);
    delivery_numbers now = {numbers[1], numbers[2], numbers[4]};
    int64_t passed =
        (int64_t)(now.position - self->last.position - (now.delivery - self->last.delivery));
    if (self->last.position && now.position > self->last.position && passed > 0) {
        self->shared.dropped += (uint64_t)passed;
        log_limited("webhook: %" PRId64 " alarms were dropped, as webhook_queue was full", passed);
    }
    self->last = now;
    self->shared.waiting = now.pending + 1;
}

static void on_message(void *context, natsMsg *message)
{
    alarm_consumer *self = context;
    const char *reply = natsMsg_GetReply(message), *status = "";
    const char *body =
        reply && natsMsg_GetData(message) ? alarm_log_body(natsMsg_GetData(message)) : NULL;
    natsMsgHeader_Get(message, "Status", &status);
    self->asked &= !body && (!status || strcmp(status, "408") != 0); /* 408: there is no alarm */
    if (body && !self->held) {
        count(self, reply);
        self->held = message;
        self->next_request = 0;
        if (*self->finished && !strncmp(body, self->finished, strlen(self->finished)))
            finish(&self->shared); /* the acknowledgement was lost */
        return;
    }
    if (reply && !body)
        log_limited("webhook: a later release writes the alarms; upgrade this daemon");
    if (!self->held) {
        self->next_request = cluster_now(self->node) + (self->asked ? RETRY_MS : 0);
        self->shared.waiting = 0;
    }
    natsMsg_Destroy(message);
}

static void on_poll(void *context)
{
    alarm_consumer *self = context;
    if (cluster_now(self->node) < self->next_request || !nats_client_connection(self->node->client))
        return;
    if (self->held) {
        answer(self, "+WPI"); /* work in progress */
        return;
    }
    if (self->asked && !self->provision) { /* JetStream may have lost the stream */
        self->provision = memory_new(1, sizeof *self->provision);
        *self->provision = plan_provision(self->node);
        self->provision->task.owner = self;
        jetstream_start_task(&self->node->store, self->node->client, &self->provision->task);
    }
    pull(self);
}

alarm_queue *alarm_consumer_new(cluster *node)
{
    provision job = plan_provision(node);
    if (!jetstream_run_task(&node->store, node->client, &job.task))
        log_warning("webhook: %s; trying again", job.task.error.message);
    alarm_consumer *self = memory_new(1, sizeof *self);
    char subject[NATS_SUBJECT_SIZE];
    *self =
        (alarm_consumer){.shared = {.first = first, .finish = finish},
                         .node = node,
                         .inbox = {.context = self, .on_message = on_message, .on_poll = on_poll}};
    snprintf(subject, sizeof subject, "_INBOX.%" PRIx64, nats_client_random());
    nats_client_subscribe(node->client, &self->inbox, subject);
    return &self->shared;
}

void alarm_consumer_free(alarm_queue *queue)
{
    alarm_consumer *self = (alarm_consumer *)queue;
    if (!self)
        return;
    nats_client_unsubscribe(self->node->client, &self->inbox);
    if (self->held)
        answer(self, "-NAK"); /* another daemon may have it at once */
    if (self->provision)
        self->provision->task.owner = NULL;
    natsMsg_Destroy(self->held);
    free(self);
}
