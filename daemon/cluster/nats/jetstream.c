#include "daemon/cluster/nats/jetstream.h"

#include <stdarg.h>

#define REQUEST_MS 2000

const char *jetstream_name(const jetstream *self, char out[NATS_SUBJECT_SIZE], char separator,
                           const char *format, ...)
{
    int used = snprintf(out, NATS_SUBJECT_SIZE, "%s%c", self->prefix, separator);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, NATS_SUBJECT_SIZE - (size_t)used, format, arguments);
    va_end(arguments);
    return out;
}

bool jetstream_check(natsStatus status, const char *action, const char *name, filterd_error *error)
{
    if (!status)
        return true;
    const char *cause = status == NATS_NO_RESPONDERS
                            ? "JetStream does not answer; is the server started with -js?"
                            : dial_cause(status);
    return filterd_fail(error, 0, "cannot %s %s in NATS: %s", action, name, cause);
}

/* The context keeps the connection's memory alive, should the client drop it meanwhile. */
static void prepare(const jetstream *self, nats_client *client, jetstream_task *task)
{
    task->store = *self;
    natsConnection *connection = task->store.connection = nats_client_connection(client);
    if (connection)
        natsConnection_JetStream(&task->store.context, connection,
                                 &(jsOptions){.Wait = REQUEST_MS});
}

static void perform(jetstream_task *task)
{
    task->ok = task->store.context ? task->run(task)
                                   : filterd_fail(&task->error, 0, "NATS is unreachable");
    jsCtx_Destroy(task->store.context);
    task->store.context = NULL;
}

static void on_work(uv_work_t *work)
{
    perform((jetstream_task *)work);
    nats_ReleaseThreadMemory(); /* or the library would wait for this thread at the end */
}

static void on_work_done(uv_work_t *work, int status)
{
    (void)status;
    ((jetstream_task *)work)->done((jetstream_task *)work);
}

void jetstream_start_task(const jetstream *self, nats_client *client, jetstream_task *task)
{
    prepare(self, client, task);
    uv_queue_work(nats_client_loop(client), &task->work, on_work, on_work_done);
}

bool jetstream_run_task(const jetstream *self, nats_client *client, jetstream_task *task)
{
    prepare(self, client, task);
    perform(task);
    return task->ok;
}

bool jetstream_state(const jetstream *self, const char *stream, jsStreamState *out,
                     filterd_error *error)
{
    jsStreamInfo *info = NULL;
    if (!jetstream_check(js_GetStreamInfo(&info, self->context, stream, NULL, NULL), "read", stream,
                         error))
        return false;
    *out = (jsStreamState){.Bytes = info->State.Bytes,
                           .FirstSeq = info->State.FirstSeq,
                           .FirstTime = info->State.FirstTime,
                           .LastSeq = info->State.LastSeq};
    jsStreamInfo_Destroy(info);
    return true;
}

bool jetstream_get(const jetstream *self, const char *stream, uint64_t position, natsMsg **out,
                   filterd_error *error)
{
    *out = NULL;
    natsStatus status = js_GetMsg(out, self->context, stream, position, NULL, NULL);
    return status == NATS_NOT_FOUND || jetstream_check(status, "read", stream, error);
}

bool jetstream_get_last(const jetstream *self, const char *stream, const char *subject,
                        natsMsg **out, filterd_error *error)
{
    *out = NULL;
    natsStatus status = js_GetLastMsg(out, self->context, stream, subject, NULL, NULL);
    return status == NATS_NOT_FOUND || jetstream_check(status, "read", subject, error);
}

bool jetstream_publish(const jetstream *self, const char *subject, const void *data, size_t size,
                       uint64_t *position, filterd_error *error)
{
    jsPubAck *ack = NULL;
    natsStatus status = js_Publish(&ack, self->context, subject, data, (int)size, NULL, NULL);
    if (ack && position)
        *position = ack->Sequence;
    jsPubAck_Destroy(ack);
    return jetstream_check(status, "store", subject, error);
}
