#include "daemon/cluster/nats/jetstream.h"

#include <inttypes.h>
#include <stdarg.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"

#define REQUEST_MS 2000
#define ELECTION_TIME (30 * DURATION_SECOND) /* that a starting daemon gives NATS */
#define RETRY_MS 200

/* A daemon that falls further behind than this loses estimates, and tells its subscribers. */
#define REPORTS_AGE (300 * DURATION_SECOND)
#define REPORTS_SIZE (1 << 30)

#define CURSORS_SIZE (1 << 29) /* some three million, with the default partitions */

#define DESCRIPTION "filterd format 1, partitions "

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

static bool may_pass(natsStatus status, jsErrCode code)
{
    return status == NATS_TIMEOUT || code == JSClusterNotAvailErr || code == JSClusterNoPeersErr ||
           code == JSStreamNameExistErr || code == JSStreamOfflineErr;
}

/* The stream as it is, made as wanted if there is none. Daemons may race to do so. */
static jsStreamInfo *provide(jetstream *self, jsStreamConfig wanted, const char *subject,
                             filterd_error *error)
{
    int64_t deadline = clock_steady() + ELECTION_TIME;
    wanted.Subjects = &subject;
    wanted.SubjectsLen = 1;
    wanted.Replicas = self->replicas ? (int64_t)self->replicas : 3;
    for (;;) {
        jsStreamInfo *info = NULL;
        jsErrCode code = 0;
        natsStatus status = js_GetStreamInfo(&info, self->context, wanted.Name, NULL, &code);
        if (status == NATS_NOT_FOUND)
            status = js_AddStream(&info, self->context, &wanted, NULL, &code);
        if (code == JSStreamReplicasNotSupportedErr && !self->replicas && wanted.Replicas > 1) {
            wanted.Replicas = 1;
        } else if (!status || !may_pass(status, code) || clock_steady() > deadline) {
            return jetstream_check(status, "create the stream", wanted.Name, error) ? info : NULL;
        } else {
            log_limited("nats: waiting for JetStream to provide %s, with %d replicas", wanted.Name,
                        (int)wanted.Replicas);
            uv_sleep(RETRY_MS);
        }
    }
}

static bool ensure(jetstream *self, jsStreamConfig wanted, const char *subject,
                   filterd_error *error)
{
    jsStreamInfo *info = provide(self, wanted, subject, error);
    jsStreamInfo_Destroy(info);
    return info != NULL;
}

/* The first stream's description fixes the cluster's shape: it is made once and never updated. */
static bool open_objects(jetstream *self, size_t partitions, filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE], description[64];
    snprintf(description, sizeof description, DESCRIPTION "%zu", partitions);
    jsStreamConfig wanted = {.Name = jetstream_stream(self, name, "objects"),
                             .Description = description,
                             .MaxMsgsPerSubject = 1};
    jsStreamInfo *info = provide(self, wanted, jetstream_subject(self, subject, "object.>"), error);
    if (!info)
        return false;
    const char *found = info->Config->Description;
    if (found && !strncmp(found, DESCRIPTION, strlen(DESCRIPTION)))
        self->partitions = strtoul(found + strlen(DESCRIPTION), NULL, 10);
    self->replicas = (size_t)info->Config->Replicas;
    jsStreamInfo_Destroy(info);
    return self->partitions ||
           filterd_fail(error, 0, "the NATS stream %s is another program's or a later release's",
                        name);
}

typedef struct {
    jetstream_task task;
    const config *settings;
} opening;

static bool open_streams(jetstream_task *task)
{
    jetstream *self = &task->store;
    const config *settings = ((opening *)task)->settings;
    filterd_error *error = &task->error;
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    bool ok = open_objects(self, settings->partitions, error) &&
              ensure(self, (jsStreamConfig){.Name = jetstream_stream(self, name, "models")},
                     jetstream_subject(self, subject, "model"), error) &&
              ensure(self,
                     (jsStreamConfig){.Name = jetstream_stream(self, name, "reports"),
                                      .MaxAge = REPORTS_AGE,
                                      .MaxBytes = REPORTS_SIZE},
                     jetstream_subject(self, subject, "report.*"), error);
    if (ok && settings->data) {
        self->history_size = settings->retain_size / self->partitions + 1;
        self->history_age = settings->retain_age;
        ok = ensure(self,
                    (jsStreamConfig){.Name = jetstream_stream(self, name, "cursors"),
                                     .MaxBytes = CURSORS_SIZE},
                    jetstream_subject(self, subject, "cursor"), error);
    }
    jsStreamState cursors;
    if (ok && !settings->data &&
        jetstream_state(self, jetstream_stream(self, name, "cursors"), &cursors, NULL))
        log_warning("cluster: it has kept a history for replays; without --data, this daemon "
                    "deletes that of the partitions which it owns");
    for (size_t i = 0; ok && i < self->partitions; i++)
        ok = ensure(self, (jsStreamConfig){.Name = jetstream_stream(self, name, "log_%zu", i)},
                    jetstream_subject(self, subject, "log.%zu", i), error);
    jsStreamState reports = {0};
    ok = ok && jetstream_state(self, jetstream_stream(self, name, "reports"), &reports, error);
    self->last_report = reports.LastSeq;
    return ok;
}

bool jetstream_open(jetstream *self, nats_client *client, const config *settings,
                    filterd_error *error)
{
    *self = (jetstream){.replicas = settings->replicas};
    snprintf(self->prefix, sizeof self->prefix, "%s", settings->nats_prefix);
    opening job = {{.run = open_streams}, settings};
    jetstream_run_task(self, client, &job.task);
    *self = job.task.store;
    *error = job.task.error;
    return job.task.ok;
}

/* The context keeps the connection's memory alive, should the client drop it meanwhile. */
static void prepare(const jetstream *self, nats_client *client, jetstream_task *task)
{
    task->store = *self;
    natsConnection *connection = nats_client_connection(client);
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

bool jetstream_publish(const jetstream *self, const char *subject, const void *data, size_t size,
                       filterd_error *error)
{
    return jetstream_check(js_Publish(NULL, self->context, subject, data, (int)size, NULL, NULL),
                           "store", subject, error);
}
