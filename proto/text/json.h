/* Appends JSON to a buffer, with no newline or NUL after it. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

/* Text as it is, for punctuation and fixed keys. */
static inline void filterd_json_raw(filterd_bytes *out, const char *text)
{
    filterd_bytes_append(out, text, strlen(text));
}

/* The length of the multi-byte character at text, or 0 if it is malformed (RFC 3629). */
size_t filterd_utf8_length(const uint8_t *text, size_t size);

/* Quoted and escaped; bytes that are not UTF-8 become U+FFFD. NULL gives null. */
void filterd_json_string(filterd_bytes *out, const char *text);
void filterd_json_string_sized(filterd_bytes *out, const char *text, size_t size);

/* Reads back as the same bits. NaN and infinities give null. */
void filterd_json_number(filterd_bytes *out, double value);
void filterd_json_vector(filterd_bytes *out, const double *values, size_t count);
void filterd_json_matrix(filterd_bytes *out, const double *values, size_t rows, size_t cols);

/* An array of the flags' names. */
void filterd_json_flags(filterd_bytes *out, uint32_t flags);

/* An accepted tick's estimate as one object. */
void filterd_json_estimate(filterd_bytes *out, const filterd_model_info *info, const char *stream,
                           const filterd_estimate *estimate);
