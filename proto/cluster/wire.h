/* What all of a cluster's messages are made of. Numbers are little-endian and unaligned. A blob is
 * a 32-bit size and that many bytes; a text is a blob that ends with a NUL. */
#pragma once

#include <limits.h>

#include "core/base/bytes.h"
#include "core/model/model.h"

/* Of checkpoints, objects, cursors, model changes and heartbeats. */
#define WIRE_FORMAT 1

/* Of batches and reports. An earlier format is the same without the kinds that are marked with a
 * later one. A message is given the earliest from 2 on that can hold it. */
#define WIRE_LOG_FORMAT 3

/* A later tick or estimate may name its stream by its place among the first so many full ones. */
#define WIRE_MAX_NAMES 1024

#define WIRE_MESSAGE_SIZE (256 << 10) /* the most that NATS must allow; its default is 1 MiB */

#define WIRE_AHEAD 512 /* bytes to prefetch: messages are read and written in cold memory */

#define WIRE_PACKED __attribute__((packed))

/* What a model's name stands for from some revision on. Revisions count all of a cluster's changes,
 * so of two the higher one is in force. */
typedef struct {
    char name[NAME_MAX + 1], hash[FILTERD_HASH_SIZE];
    uint64_t revision;
    uint64_t fields; /* wire_fields_digest */
    bool serving;    /* false once it has been removed */
} wire_model;

static inline void wire_put_byte(filterd_bytes *out, uint8_t value)
{
    filterd_bytes_append(out, &value, 1);
}

void wire_put_blob(filterd_bytes *out, const void *data, size_t size);
void wire_put_text(filterd_bytes *out, const char *text);
void wire_put_model(filterd_bytes *out, const wire_model *model);

/* The results point into the input, and are empty once it has failed. */
static inline bytes_reader wire_slice(bytes_reader *in, size_t size)
{
    const uint8_t *data = bytes_take(in, size);
    return data ? (bytes_reader){data, size, false} : (bytes_reader){(const uint8_t *)"", 0, true};
}

bytes_reader wire_blob(bytes_reader *in);
const char *wire_text(bytes_reader *in);

/* False at the end of the input, or if it is malformed. */
bool wire_read_model(bytes_reader *in, wire_model *out);

static inline bytes_reader wire_reader(const filterd_bytes *bytes)
{
    return (bytes_reader){bytes->data, bytes->size, false};
}

/* These three are part of the stored format: the same on every machine and in every release. */
uint64_t wire_digest(const void *data, size_t size);

/* Given the digest of the stream's name. */
static inline size_t wire_partition(uint64_t digest, size_t partitions)
{
    return (size_t)((digest >> 32) * partitions >> 32);
}

/* Of the names of the model's fields, in order. */
uint64_t wire_fields_digest(const filterd_model *model);

/* Aborts if the buffer has run out of memory, as memory.h does. A cluster's queues are bounded, so
 * a daemon that cannot hold them is better replaced by the others. */
void wire_require(const filterd_bytes *bytes);

/* Appends so many bytes for the caller to fill, or aborts likewise. */
static inline void *wire_add(filterd_bytes *out, size_t size)
{
    if (!filterd_bytes_reserve(out, size))
        wire_require(out);
    out->size += size;
    __builtin_prefetch(out->data + out->size + WIRE_AHEAD, 1);
    return out->data + out->size - size;
}
