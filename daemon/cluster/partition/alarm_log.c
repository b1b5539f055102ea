/* A message on NAME.alarm.PARTITION is a line "FORMAT POSITION INDEX", and then the JSON. */
#include "daemon/cluster/partition/alarm_log.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/base/log.h"

#define FORMAT "1 "
#define RETRY_MS 500
#define MOST_IN_TASK 256

typedef struct alarm_entry {
    alarm_origin origin;
    uint64_t index; /* among its batch's alarms */
    char id[ALARM_ID_SIZE];
    filterd_bytes message; /* only the JSON, until its batch ends */
    struct alarm_entry *prev, *next;
    char stream[];
} entry;

/* The task reads only the entries that it lists, and the loop adds only behind those. */
struct alarm_log {
    jetstream_task task;
    cluster *node;
    bool has_webhook; /* this daemon; the stream is then on its way */
    entry *waiting;
    size_t bytes;
    uint64_t retry_at;

    entry *storing[MOST_IN_TASK];
    size_t count, stored; /* of those; `count` is 0 while there is no task */
};

const char *alarm_log_body(const char *message)
{
    const char *end = strchr(message, '\n');
    return end && !strncmp(message, FORMAT, strlen(FORMAT)) ? end + 1 : NULL;
}

bool alarm_log_provide(const jetstream *store, size_t size, filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    jsStreamConfig wanted = {.Name = jetstream_stream(store, name, "alarms"),
                             .Subjects =
                                 (const char *[]){jetstream_subject(store, subject, "alarm.*")},
                             .SubjectsLen = 1,
                             .MaxBytes = (int64_t)size,
                             .Replicas = (int64_t)store->replicas};
    jsErrCode code = 0;
    natsStatus status = js_AddStream(NULL, store->context, &wanted, NULL, &code);
    return code == JSStreamNameExistErr ||
           jetstream_check(status, "create the stream", name, error);
}

/* JetStream knows a repeated id for only two minutes, and a new owner may start from a checkpoint
 * days later. The time tells a log whose positions were lost and are being used again. */
static bool is_repeat(const entry *alarm, natsMsg *last)
{
    const alarm_origin *origin = &alarm->origin;
    const char *data = last ? natsMsg_GetData(last) : NULL;
    if (!data || !alarm_log_body(data) || origin->time > natsMsg_GetTime(last))
        return false;
    char *end;
    uint64_t position = strtoull(data + strlen(FORMAT), &end, 10);
    return origin->position < position ||
           (origin->position == position && alarm->index <= strtoull(end, NULL, 10));
}

static bool run(jetstream_task *task)
{
    alarm_log *self = (alarm_log *)task;
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    jetstream_stream(&task->store, name, "alarms");
    for (; self->stored < self->count; self->stored++) {
        const entry *next = self->storing[self->stored];
        jetstream_subject(&task->store, subject, "alarm.%zu", next->origin.partition);
        natsMsg *last = NULL;
        jsErrCode code = 0;
        natsStatus status = js_GetLastMsg(&last, task->store.context, name, subject, NULL, &code);
        bool repeat = is_repeat(next, last);
        natsMsg_Destroy(last);
        if (code == JSStreamNotFoundErr && !self->has_webhook) {
            self->stored = self->count;
            return true;
        }
        if (!repeat && (!status || status == NATS_NOT_FOUND))
            status = js_Publish(NULL, task->store.context, subject, next->message.data,
                                (int)next->message.size, &(jsPubOptions){.MsgId = next->id}, NULL);
        if (!jetstream_check(status, "store", subject, &task->error))
            return false;
    }
    return true;
}

static void drop_first(alarm_log *self, entry **list)
{
    entry *first = *list;
    DL_DELETE(*list, first);
    self->bytes -= first->message.size;
    filterd_bytes_free(&first->message);
    free(first);
}

static void on_done(jetstream_task *task)
{
    alarm_log *self = (alarm_log *)task;
    for (; self->stored; self->stored--)
        drop_first(self, &self->waiting);
    self->count = 0;
    if (!task->owner) {
        alarm_log_free(self);
    } else if (!task->ok) {
        log_limited("cluster: alarms wait: %s", task->error.message);
        self->retry_at = cluster_now(self->node) + RETRY_MS;
    }
}

void alarm_log_turn(alarm_log *self)
{
    if (self->count || !self->waiting || cluster_now(self->node) < self->retry_at)
        return;
    for (entry *at = self->waiting; at && self->count < MOST_IN_TASK; at = at->next)
        self->storing[self->count++] = at;
    jetstream_start_task(&self->node->store, self->node->client, &self->task);
}

void alarm_log_gather(alarm_log *self, alarm_batch *batch, const alarm_notice *notice)
{
    /* An alarm that flaps at every tick must not hold up the ticks. */
    if (self->bytes > self->node->host->config->webhook_queue) {
        alarm_queue *queue = self->node->host->backend.alarms;
        if (queue) {
            queue->dropped++;
            log_limited("webhook: JetStream is webhook_queue bytes behind, so alarms are dropped");
        }
        return;
    }
    size_t size = strlen(notice->stream) + 1;
    entry *added = memory_new(1, sizeof *added + size);
    memcpy(added->stream, notice->stream, size);
    alarm_id(notice, added->id);
    alarm_write_json(&added->message, notice);
    wire_require(&added->message);
    self->bytes += added->message.size;
    DL_APPEND(batch->first, added);
}

static int by_stream(const entry *a, const entry *b)
{
    return strcmp(a->stream, b->stream);
}

/* One owner may put off a tick that another has time for, so only a stream's own alarms arise in
 * the same order for both. A stable sort makes the indexes agree. */
void alarm_log_add(alarm_log *self, alarm_batch *batch, alarm_origin origin)
{
    DL_SORT(batch->first, by_stream);
    uint64_t index = 0;
    for (entry *at = batch->first; at; at = at->next) {
        filterd_bytes json = at->message;
        at->origin = origin;
        at->index = index++;
        at->message = (filterd_bytes){0};
        filterd_bytes_printf(&at->message, FORMAT "%" PRIu64 " %" PRIu64 "\n", origin.position,
                             at->index);
        self->bytes += at->message.size;
        filterd_bytes_append(&at->message, json.data, json.size);
        wire_require(&at->message);
        filterd_bytes_free(&json);
    }
    DL_CONCAT(self->waiting, batch->first);
    batch->first = NULL;
}

void alarm_log_discard(alarm_log *self, alarm_batch *batch)
{
    while (batch->first)
        drop_first(self, &batch->first);
}

bool alarm_log_has_stored(const alarm_log *self, size_t partition, uint64_t position)
{
    for (const entry *at = self->waiting; at; at = at->next)
        if (at->origin.partition == partition && at->origin.position <= position)
            return false;
    return true;
}

alarm_log *alarm_log_new(cluster *node)
{
    alarm_log *self = memory_new(1, sizeof *self);
    self->task = (jetstream_task){.owner = self, .run = run, .done = on_done};
    self->node = node;
    self->has_webhook = node->host->config->webhook;
    return self;
}

/* The next owner computes again what was not stored, since no checkpoint has passed it. */
void alarm_log_free(alarm_log *self)
{
    self->task.owner = NULL;
    if (self->count)
        return;
    while (self->waiting)
        drop_first(self, &self->waiting);
    free(self);
}
