#include "daemon/cluster/nats/object_store.h"

#define CHUNK_SIZE (WIRE_MESSAGE_SIZE - 1024)

/* Written after the chunks, so an object that has one is whole. */
typedef struct {
    uint64_t format, size, digest;
} object_head;

bool object_store_put(const jetstream *store, const char *key, const filterd_bytes *object,
                      filterd_error *error)
{
    char subject[NATS_SUBJECT_SIZE];
    for (size_t at = 0; at < object->size; at += CHUNK_SIZE) {
        size_t size = object->size - at < CHUNK_SIZE ? object->size - at : CHUNK_SIZE;
        jetstream_subject(store, subject, "object.%s.%zu", key, at / CHUNK_SIZE);
        if (!jetstream_publish(store, subject, object->data + at, size, NULL, error))
            return false;
    }
    object_head head = {WIRE_FORMAT, object->size, wire_digest(object->data, object->size)};
    jetstream_subject(store, subject, "object.%s.head", key);
    return jetstream_publish(store, subject, &head, sizeof head, NULL, error);
}

static bool append_message(const jetstream *store, const char *subject, filterd_bytes *out,
                           filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE];
    natsMsg *message = NULL;
    jetstream_stream(store, name, "objects");
    if (!jetstream_check(js_GetLastMsg(&message, store->context, name, subject, NULL, NULL), "read",
                         subject, error))
        return false;
    filterd_bytes_append(out, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
    natsMsg_Destroy(message);
    return !out->failed || filterd_fail(error, 0, "out of memory for %s", subject);
}

bool object_store_get(const jetstream *store, const char *key, filterd_bytes *out,
                      filterd_error *error)
{
    char subject[NATS_SUBJECT_SIZE];
    if (!append_message(store, jetstream_subject(store, subject, "object.%s.head", key), out,
                        error))
        return false;
    object_head head = {0};
    bytes_read(&(bytes_reader){out->data, out->size, false}, &head, sizeof head);
    if (head.format != WIRE_FORMAT)
        return filterd_fail(error, 0, "%s is in a format that this release does not know", subject);
    out->size = 0;
    for (size_t i = 0; out->size < head.size; i++)
        if (!append_message(store, jetstream_subject(store, subject, "object.%s.%zu", key, i), out,
                            error))
            return false;
    return wire_digest(out->data, out->size) == head.digest ||
           filterd_fail(error, 0, "the object %s in NATS is damaged", key);
}
