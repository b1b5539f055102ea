/* A growing byte buffer and a bounds-checked reader. Both remember a failure, so that a run of
 * calls needs one check at its end. Numbers are stored as the machine has them: little-endian. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored formats are little-endian");

/* Starts as {0}. Setting size to 0 empties it and keeps the memory. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool failed; /* memory ran out, and something was not appended */
} filterd_bytes;

void filterd_bytes_free(filterd_bytes *buffer);
bool filterd_bytes_grow(filterd_bytes *buffer, size_t more);
void filterd_bytes_printf(filterd_bytes *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Room for `more` bytes at the end, valid until the next append; the caller adds to size what it
 * wrote. NULL if memory runs out. */
static inline uint8_t *filterd_bytes_reserve(filterd_bytes *buffer, size_t more)
{
    if (buffer->capacity - buffer->size <= more && !filterd_bytes_grow(buffer, more))
        return NULL;
    return buffer->data + buffer->size;
}

static inline void filterd_bytes_append(filterd_bytes *buffer, const void *data, size_t size)
{
    uint8_t *end = size ? filterd_bytes_reserve(buffer, size) : NULL;
    if (end) {
        memcpy(end, data, size);
        buffer->size += size;
    }
}

static inline void filterd_bytes_u64(filterd_bytes *buffer, uint64_t value)
{
    filterd_bytes_append(buffer, &value, sizeof value);
}

/* Borrows the bytes. */
typedef struct {
    const uint8_t *data;
    size_t size; /* left to read */
    bool failed; /* a read went past the end */
} bytes_reader;

/* The next size bytes, unaligned, or NULL past the end. */
static inline const uint8_t *bytes_take(bytes_reader *reader, size_t size)
{
    if (reader->failed || size > reader->size) {
        reader->failed = true;
        return NULL;
    }
    const uint8_t *start = reader->data;
    reader->data += size;
    reader->size -= size;
    return start;
}

/* Leaves out as it was past the end. */
static inline void bytes_read(bytes_reader *reader, void *out, size_t size)
{
    const uint8_t *start = size ? bytes_take(reader, size) : NULL;
    if (start)
        memcpy(out, start, size);
}

/* 0 past the end. */
static inline uint64_t bytes_read_u64(bytes_reader *reader)
{
    uint64_t value = 0;
    bytes_read(reader, &value, sizeof value);
    return value;
}
