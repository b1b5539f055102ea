#include "core/base/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void filterd_bytes_free(filterd_bytes *buffer)
{
    free(buffer->data);
    *buffer = (filterd_bytes){0};
}

bool filterd_bytes_grow(filterd_bytes *buffer, size_t more)
{
    uint8_t *data = NULL;
    size_t needed = buffer->size + more + 1;
    size_t capacity = needed > 2 * buffer->capacity ? needed : 2 * buffer->capacity;
    if (more < SIZE_MAX / 4)
        data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void filterd_bytes_printf(filterd_bytes *buffer, const char *format, ...)
{
    /* A guess at the length first, and the true length if that was short. */
    for (size_t room = 128;;) {
        char *end = (char *)filterd_bytes_reserve(buffer, room);
        if (!end)
            return;
        va_list args;
        va_start(args, format);
        int length = vsnprintf(end, room, format, args);
        va_end(args);
        if (length < 0) {
            buffer->failed = true;
            return;
        }
        if ((size_t)length < room) {
            buffer->size += (size_t)length;
            return;
        }
        room = (size_t)length + 1;
    }
}
