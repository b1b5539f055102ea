#include "daemon/cluster/shelf.h"

#include <inttypes.h>
#include <stdarg.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/dial.h"

#define CHUNK_SIZE (WIRE_MESSAGE_SIZE - 1024)
#define ELECTION_TIME                                                                              \
    (30 * DURATION_SECOND) /* that a starting daemon gives NATS to find leaders                    \
                            */
#define RETRY_MS 200

/* A daemon that falls further behind than this loses estimates, and tells its subscribers. */
#define REPORTS_AGE (300 * DURATION_SECOND)
#define REPORTS_SIZE (1 << 30)

#define CURSORS_SIZE (1 << 29) /* some three million, with the default partitions */

#define DESCRIPTION "filterd format 1, partitions "

const char *shelf_name(const shelf *self, char out[BUS_SUBJECT_SIZE], char separator,
                       const char *format, ...)
{
    int used = snprintf(out, BUS_SUBJECT_SIZE, "%s%c", self->prefix, separator);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, BUS_SUBJECT_SIZE - (size_t)used, format, arguments);
    va_end(arguments);
    return out;
}

bool shelf_check(natsStatus status, const char *action, const char *name, filterd_error *error)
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
static jsStreamInfo *provide(shelf *self, jsStreamConfig wanted, const char *subject,
                             filterd_error *error)
{
    int64_t deadline = clock_steady() + ELECTION_TIME;
    wanted.Subjects = &subject;
    wanted.SubjectsLen = 1;
    wanted.Replicas = self->replicas ? (int64_t)self->replicas : 3;
    for (;;) {
        jsStreamInfo *info = NULL;
        jsErrCode code = 0;
        natsStatus status = js_GetStreamInfo(&info, self->jetstream, wanted.Name, NULL, &code);
        if (status == NATS_NOT_FOUND)
            status = js_AddStream(&info, self->jetstream, &wanted, NULL, &code);
        if (code == JSStreamReplicasNotSupportedErr && !self->replicas && wanted.Replicas > 1) {
            wanted.Replicas = 1;
        } else if (!status || !may_pass(status, code) || clock_steady() > deadline) {
            return shelf_check(status, "create the stream", wanted.Name, error) ? info : NULL;
        } else {
            log_limited("nats: waiting for JetStream to provide %s, with %d replicas", wanted.Name,
                        (int)wanted.Replicas);
            uv_sleep(RETRY_MS);
        }
    }
}

static bool ensure(shelf *self, jsStreamConfig wanted, const char *subject, filterd_error *error)
{
    jsStreamInfo *info = provide(self, wanted, subject, error);
    jsStreamInfo_Destroy(info);
    return info != NULL;
}

/* The first stream's description fixes the cluster's shape: it is made once and never updated. */
static bool open_objects(shelf *self, size_t partitions, filterd_error *error)
{
    char name[BUS_SUBJECT_SIZE], subject[BUS_SUBJECT_SIZE], description[64];
    snprintf(description, sizeof description, DESCRIPTION "%zu", partitions);
    jsStreamConfig wanted = {.Name = shelf_name(self, name, '_', "objects"),
                             .Description = description,
                             .MaxMsgsPerSubject = 1};
    jsStreamInfo *info = provide(self, wanted, shelf_name(self, subject, '.', "object.>"), error);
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

bool shelf_open(shelf *self, bus *link, const config *settings, filterd_error *error)
{
    *self = (shelf){.jetstream = bus_jetstream(link), .replicas = settings->replicas};
    snprintf(self->prefix, sizeof self->prefix, "%s", settings->nats_prefix);
    char name[BUS_SUBJECT_SIZE], subject[BUS_SUBJECT_SIZE];
    bool ok = open_objects(self, settings->partitions, error) &&
              ensure(self, (jsStreamConfig){.Name = shelf_name(self, name, '_', "models")},
                     shelf_name(self, subject, '.', "model"), error) &&
              ensure(self,
                     (jsStreamConfig){.Name = shelf_name(self, name, '_', "reports"),
                                      .MaxAge = REPORTS_AGE,
                                      .MaxBytes = REPORTS_SIZE},
                     shelf_name(self, subject, '.', "report.*"), error);
    if (ok && settings->data) {
        self->history_size = settings->retain_size / self->partitions + 1;
        self->history_age = settings->retain_age;
        ok = ensure(self,
                    (jsStreamConfig){.Name = shelf_name(self, name, '_', "cursors"),
                                     .MaxBytes = CURSORS_SIZE},
                    shelf_name(self, subject, '.', "cursor"), error);
    }
    uint64_t cursors;
    if (ok && !settings->data && shelf_last(self, "cursors", &cursors, NULL))
        log_warning("cluster: it has kept a history for replays; without --data, this daemon "
                    "deletes that of the partitions which it owns");
    for (size_t i = 0; ok && i < self->partitions; i++)
        ok = ensure(self, (jsStreamConfig){.Name = shelf_name(self, name, '_', "log_%zu", i)},
                    shelf_name(self, subject, '.', "log.%zu", i), error);
    return ok;
}

bool shelf_last(const shelf *self, const char *part, uint64_t *out, filterd_error *error)
{
    char name[BUS_SUBJECT_SIZE];
    jsStreamInfo *info = NULL;
    shelf_name(self, name, '_', "%s", part);
    if (!shelf_check(js_GetStreamInfo(&info, self->jetstream, name, NULL, NULL), "read", name,
                     error))
        return false;
    *out = info->State.LastSeq;
    jsStreamInfo_Destroy(info);
    return true;
}

static bool publish(const shelf *self, const char *subject, const void *data, size_t size,
                    filterd_error *error)
{
    return shelf_check(js_Publish(NULL, self->jetstream, subject, data, (int)size, NULL, NULL),
                       "store", subject, error);
}

/* Written after the chunks, so an object that has one is whole. */
typedef struct {
    uint64_t format, size, digest;
} object_head;

bool shelf_put(const shelf *self, const char *key, const filterd_bytes *object,
               filterd_error *error)
{
    char subject[BUS_SUBJECT_SIZE];
    for (size_t at = 0; at < object->size; at += CHUNK_SIZE) {
        size_t size = object->size - at < CHUNK_SIZE ? object->size - at : CHUNK_SIZE;
        shelf_name(self, subject, '.', "object.%s.%zu", key, at / CHUNK_SIZE);
        if (!publish(self, subject, object->data + at, size, error))
            return false;
    }
    object_head head = {WIRE_FORMAT, object->size, wire_digest(object->data, object->size)};
    shelf_name(self, subject, '.', "object.%s.head", key);
    return publish(self, subject, &head, sizeof head, error);
}

static bool append_message(const shelf *self, const char *subject, filterd_bytes *out,
                           filterd_error *error)
{
    char name[BUS_SUBJECT_SIZE];
    natsMsg *message = NULL;
    shelf_name(self, name, '_', "objects");
    if (!shelf_check(js_GetLastMsg(&message, self->jetstream, name, subject, NULL, NULL), "read",
                     subject, error))
        return false;
    filterd_bytes_append(out, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
    natsMsg_Destroy(message);
    return !out->failed || filterd_fail(error, 0, "out of memory for %s", subject);
}

bool shelf_get(const shelf *self, const char *key, filterd_bytes *out, filterd_error *error)
{
    char subject[BUS_SUBJECT_SIZE];
    if (!append_message(self, shelf_name(self, subject, '.', "object.%s.head", key), out, error))
        return false;
    object_head head = {0};
    bytes_read(&(bytes_reader){out->data, out->size, false}, &head, sizeof head);
    if (head.format != WIRE_FORMAT)
        return filterd_fail(error, 0, "%s is in a format that this release does not know", subject);
    out->size = 0;
    for (size_t i = 0; out->size < head.size; i++)
        if (!append_message(self, shelf_name(self, subject, '.', "object.%s.%zu", key, i), out,
                            error))
            return false;
    return wire_digest(out->data, out->size) == head.digest ||
           filterd_fail(error, 0, "the object %s in NATS is damaged", key);
}

bool shelf_add_change(const shelf *self, const wire_model *change, filterd_error *error)
{
    char subject[BUS_SUBJECT_SIZE];
    filterd_bytes message = {0};
    filterd_bytes_u64(&message, WIRE_FORMAT);
    wire_put_model(&message, change);
    wire_require(&message);
    shelf_name(self, subject, '.', "model");
    bool stored = publish(self, subject, message.data, message.size, error);
    filterd_bytes_free(&message);
    return stored;
}

bool shelf_read_changes(const shelf *self, uint64_t after, filterd_bytes *out, filterd_error *error)
{
    char name[BUS_SUBJECT_SIZE];
    shelf_name(self, name, '_', "models");
    uint64_t last;
    if (!shelf_last(self, "models", &last, error))
        return false;
    for (uint64_t revision = after + 1; revision <= last; revision++) {
        natsMsg *message = NULL;
        if (!shelf_check(js_GetMsg(&message, self->jetstream, name, revision, NULL, NULL), "read",
                         name, error))
            return false;
        bytes_reader in = {(const uint8_t *)natsMsg_GetData(message),
                           (size_t)natsMsg_GetDataLength(message), false};
        wire_model change;
        bool known = bytes_read_u64(&in) == WIRE_FORMAT && wire_read_model(&in, &change);
        natsMsg_Destroy(message);
        if (!known)
            return filterd_fail(error, 0, "%s holds a format that this release does not know",
                                name);
        change.revision = revision;
        filterd_bytes_append(out, &change, sizeof change);
    }
    wire_require(out);
    return true;
}

bool shelf_get_message(const shelf *self, const char *name, uint64_t position, natsMsg **out,
                       filterd_error *error)
{
    *out = NULL;
    natsStatus status = js_GetMsg(out, self->jetstream, name, position, NULL, NULL);
    return status == NATS_NOT_FOUND || shelf_check(status, "read", name, error);
}
