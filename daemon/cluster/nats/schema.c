#include "daemon/cluster/nats/schema.h"

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/nats/greeting.h"

#define ELECTION_TIME (45 * DURATION_SECOND) /* that a starting daemon gives NATS */
#define RETRY_MS 200

/* The earliest nats-server whose replicas were seen to agree after freezes and kills. In 2.9.10 one
 * that has been away can hold other messages in place of acknowledged ones, for good. */
#define SAFE_REPLICAS "2.10.27"

/* The first stream's description fixes the number of partitions. */
#define DESCRIPTION "filterd format 1, partitions "

static const struct {
    const char *name, *subject;
    jsStreamConfig config;
} shared_streams[SCHEMA_LOGS] = {
    [SCHEMA_OBJECTS] = {"objects", "object.>", {.MaxMsgsPerSubject = 1}},
    [SCHEMA_MODELS] = {.name = "models", .subject = "model"},
    /* A daemon that falls further behind than this loses estimates, and tells its subscribers. */
    [SCHEMA_REPORTS] = {"reports",
                        "report.*",
                        {.MaxAge = 300 * DURATION_SECOND, .MaxBytes = 1 << 30}},
    /* Some three million, with the default partitions. */
    [SCHEMA_CURSORS] = {"cursors", "cursor", {.MaxBytes = 1 << 29}}};

/* Daemons may race to make a stream. `code` gets JetStream's own cause of a failure. */
static jsStreamInfo *find_or_add(const jetstream *store, size_t stream, jsErrCode *code,
                                 filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE], description[64];
    jsStreamConfig wanted = {0};
    if (stream < SCHEMA_LOGS) {
        wanted = shared_streams[stream].config;
        jetstream_stream(store, name, "%s", shared_streams[stream].name);
        jetstream_subject(store, subject, "%s", shared_streams[stream].subject);
    } else {
        jetstream_stream(store, name, "log_%zu", stream - SCHEMA_LOGS);
        jetstream_subject(store, subject, "log.%zu", stream - SCHEMA_LOGS);
    }
    snprintf(description, sizeof description, DESCRIPTION "%zu", store->partitions);
    wanted.Name = name;
    wanted.Description = stream == SCHEMA_OBJECTS ? description : NULL;
    wanted.Subjects = (const char *[]){subject};
    wanted.SubjectsLen = 1;
    wanted.Replicas = (int64_t)store->replicas;
    jsStreamInfo *info = NULL;
    natsStatus status = js_GetStreamInfo(&info, store->context, name, NULL, code);
    if (status == NATS_NOT_FOUND)
        status = js_AddStream(&info, store->context, &wanted, NULL, code);
    if (status == NATS_TIMEOUT)
        *code = JSClusterNotAvailErr;
    return jetstream_check(status, "create the stream", name, error) ? info : NULL;
}

bool schema_provide(const jetstream *store, size_t stream, schema_stream *out, filterd_error *error)
{
    jsErrCode code = 0;
    jsStreamInfo *info = find_or_add(store, stream, &code, error);
    if (info)
        *out = (schema_stream){info->Created, info->State.LastSeq, info->State.Msgs};
    jsStreamInfo_Destroy(info);
    return info != NULL;
}

static bool write_retention(const jetstream *store, filterd_error *error)
{
    char subject[NATS_SUBJECT_SIZE];
    return jetstream_publish(store, jetstream_subject(store, subject, "object.retention"),
                             &store->retention, sizeof store->retention, NULL, error);
}

bool schema_read_retention(jetstream *store, filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    natsMsg *message;
    if (!jetstream_get_last(store, jetstream_stream(store, name, "objects"),
                            jetstream_subject(store, subject, "object.retention"), &message, error))
        return false;
    if (!message)
        return !store->retention.format || write_retention(store, error);
    jetstream_retention stored = {0};
    bytes_reader in = nats_client_payload(message);
    bytes_read(&in, &stored, sizeof stored);
    natsMsg_Destroy(message);
    if (stored.format != WIRE_FORMAT)
        return filterd_fail(error, 0, "%s is in a format that this release does not know", subject);
    store->retention = stored;
    return true;
}

typedef struct {
    jetstream_task task;
    const config *settings;
} opening;

/* Waits for JetStream to elect leaders. Unless told how many replicas, it falls back to one. */
static jsStreamInfo *await_stream(opening *self, size_t stream)
{
    jetstream *store = &self->task.store;
    for (int64_t deadline = clock_steady() + ELECTION_TIME;;) {
        jsErrCode code = 0;
        jsStreamInfo *info = find_or_add(store, stream, &code, &self->task.error);
        bool may_pass = code == JSClusterNotAvailErr || code == JSClusterNoPeersErr ||
                        code == JSStreamNameExistErr || code == JSStreamOfflineErr;
        if (code == JSStreamReplicasNotSupportedErr && !self->settings->replicas &&
            store->replicas > 1) {
            store->replicas = 1;
        } else if (info || !may_pass || clock_steady() > deadline) {
            return info;
        } else {
            log_limited("nats: waiting for JetStream to provide streams with %zu replicas",
                        store->replicas);
            uv_sleep(RETRY_MS);
        }
    }
}

static bool allows_replicas(const nats_greeting *server, filterd_error *error)
{
    return !*server->version || strverscmp(server->version, SAFE_REPLICAS) >= 0 ||
           filterd_fail(error, 0,
                        "replicas in nats-server %s can lose acknowledged ticks; upgrade it "
                        "to " SAFE_REPLICAS " or later, or make the cluster with --replicas 1",
                        server->version);
}

static bool learn_shape(opening *self)
{
    jetstream *store = &self->task.store;
    nats_greeting server = nats_greeting_of(store->connection);
    if (server.clustered && store->replicas > 1 && !allows_replicas(&server, &self->task.error))
        return false;
    jsStreamInfo *info = await_stream(self, SCHEMA_OBJECTS);
    if (!info)
        return false;
    const char *found = info->Config->Description;
    bool ours = found && !strncmp(found, DESCRIPTION, strlen(DESCRIPTION));
    store->partitions = ours ? strtoul(found + strlen(DESCRIPTION), NULL, 10) : 0;
    store->replicas = (size_t)info->Config->Replicas;
    jsStreamInfo_Destroy(info);
    if (store->replicas > 1 && !allows_replicas(&server, &self->task.error))
        return false;
    return store->partitions ||
           filterd_fail(&self->task.error, 0,
                        "the NATS stream %s_objects is another program's or a later release's",
                        store->prefix);
}

/* A daemon's own settings count only where the cluster has none, or it is told to replace them. */
static bool settle_retention(jetstream *store, const config *settings, filterd_error *error)
{
    jetstream_retention own = {WIRE_FORMAT, settings->data ? settings->retain_size : 0,
                               settings->retain_age};
    if (!schema_read_retention(store, error))
        return false;
    if (settings->nats_set_retention || (own.size && !store->retention.size)) {
        store->retention = own;
        return write_retention(store, error);
    }
    char name[NATS_SUBJECT_SIZE];
    if (!store->retention.format && jetstream_state(store, jetstream_stream(store, name, "cursors"),
                                                    &(jsStreamState){0}, NULL)) {
        store->retention = (jetstream_retention){0, SIZE_MAX, INT64_MAX};
        log_warning("cluster: it has a history but no stored limits, so all is kept until a daemon "
                    "starts with --data or --nats-set-retention");
    } else if (own.size && memcmp(&own, &store->retention, sizeof own) != 0) {
        log_warning("cluster: it keeps %.6g MiB and %.6g h of history; to have this daemon's "
                    "limits instead, start it once with --nats-set-retention",
                    (double)store->retention.size / (1 << 20),
                    1e-9 * (double)store->retention.age / 3600);
    }
    return true;
}

static bool open_streams(jetstream_task *task)
{
    opening *self = (opening *)task;
    jetstream *store = &task->store;
    if (!learn_shape(self) || !settle_retention(store, self->settings, &task->error))
        return false;
    for (size_t i = SCHEMA_OBJECTS + 1; i < SCHEMA_LOGS + store->partitions; i++) {
        if (i == SCHEMA_CURSORS && !store->retention.size)
            continue;
        jsStreamInfo *info = await_stream(self, i);
        if (!info)
            return false;
        jsStreamInfo_Destroy(info);
    }
    return true;
}

bool schema_open(jetstream *store, nats_client *client, const config *settings,
                 filterd_error *error)
{
    *store = (jetstream){.partitions = settings->partitions,
                         .replicas = settings->replicas ? settings->replicas : 3};
    snprintf(store->prefix, sizeof store->prefix, "%s", settings->nats_prefix);
    opening job = {{.run = open_streams}, settings};
    jetstream_run_task(store, client, &job.task);
    *store = job.task.store;
    *error = job.task.error;
    return job.task.ok;
}
