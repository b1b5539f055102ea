/* Stream names, MODEL.KEY, and the patterns that match them. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "core/base/bytes.h"
#include "core/base/error.h"

/* UTF-8 tokens between dots, at least two, none empty, with no control character, `*` or `>`. */
bool names_check_stream(const char *name, size_t size, filterd_error *error);

/* One token or more, of which any may be `*` and the last may be `>`. */
bool names_check_pattern(const char *pattern, size_t size, filterd_error *error);

/* `*` matches one token, and a last `>` one or more. Both arguments passed their checks. */
bool names_match(const char *pattern, const char *name);

/* The key of a stream whose sender gives nothing to make one from. */
#define NAMES_DEFAULT_KEY "default"

/* Appends a dot, and a sender's text as one token. What a token cannot hold is percent-escaped, and
 * an empty text is a lone %. */
void names_append_token(filterd_bytes *name, const char *text, size_t size);

/* A name is too short for memcmp to be worth its call. */
static inline bool names_equal(const char *a, const char *b, size_t size)
{
    const size_t word = sizeof(uint64_t);
    for (size_t at = 0; at + word < size; at += word)
        if (memcmp(a + at, b + at, word) != 0)
            return false;
    if (size >= word)
        return !memcmp(a + size - word, b + size - word, word);
    while (size && a[size - 1] == b[size - 1])
        size--;
    return !size;
}

/* Valid UTF-8 with no control character. */
bool names_printable(const char *text, size_t size);

#define NAMES_QUOTE_SIZE 100

/* Someone else's bytes, shortened and made valid printable UTF-8 for a message. Returns out. */
const char *names_quote(const char *text, size_t size, char out[NAMES_QUOTE_SIZE]);
