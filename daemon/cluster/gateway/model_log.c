#include "daemon/cluster/gateway/model_log.h"

#include "daemon/cluster/nats/object_store.h"
#include "proto/journal/record.h"

bool model_log_put_files(const jetstream *store, const char *hash, const filterd_bytes *files,
                         filterd_error *error)
{
    char key[NATS_SUBJECT_SIZE];
    snprintf(key, sizeof key, "model.%s", hash);
    return object_store_put(store, key, files, error);
}

bool model_log_add(const jetstream *store, const wire_model *change, filterd_error *error)
{
    char subject[NATS_SUBJECT_SIZE];
    jetstream_subject(store, subject, "model");
    filterd_bytes message = {0};
    filterd_bytes_u64(&message, WIRE_FORMAT);
    wire_put_model(&message, change);
    wire_require(&message);
    bool ok = true;
    for (uint64_t revision = 0; ok && revision <= change->revision;)
        ok = jetstream_publish(store, subject, message.data, message.size, &revision, error);
    filterd_bytes_free(&message);
    return ok;
}

bool model_log_read(const jetstream *store, uint64_t after, filterd_bytes *out,
                    filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE];
    jsStreamState log;
    if (!jetstream_state(store, jetstream_stream(store, name, "models"), &log, error))
        return false;
    for (uint64_t revision = after + 1; revision <= log.LastSeq; revision++) {
        natsMsg *message;
        if (!jetstream_get(store, name, revision, &message, error))
            return false;
        if (!message) /* JetStream has lost it */
            continue;
        bytes_reader in = nats_client_payload(message);
        wire_model change;
        bool known = bytes_read_u64(&in) == WIRE_FORMAT && wire_read_model(&in, &change);
        natsMsg_Destroy(message);
        if (!known)
            return filterd_fail(error, 0, "%s holds a format that this release does not know",
                                name);
        change.revision = revision;
        *(wire_model *)wire_add(out, sizeof change) = change;
    }
    return true;
}

const filterd_model *model_log_fetch(const jetstream *store, const wire_model *wanted,
                                     filterd_bytes *files, filterd_error *error)
{
    char key[NATS_SUBJECT_SIZE], hash[FILTERD_HASH_SIZE], file[NAME_MAX + sizeof ".yaml"];
    snprintf(key, sizeof key, "model.%s", wanted->hash);
    snprintf(file, sizeof file, "%s.yaml", wanted->name);
    filterd_source source;
    const filterd_model *model = NULL;
    if (!object_store_get(store, key, files, error)) {
        /* The error is set. */
    } else if (journal_decode_model(&(journal_block){.payload = files->data, .size = files->size},
                                    hash, &source)) {
        model = filterd_model_from_source(&source, file, NULL, error);
        filterd_source_free(&source);
    } else {
        filterd_error_set(error, 0, "its files in NATS are damaged");
    }
    return model;
}
