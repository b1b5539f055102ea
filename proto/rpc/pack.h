/* Appends MessagePack to a buffer, and reads values that msgpack-c has unpacked. */
#pragma once

#include <msgpack/object.h>

#include "core/base/bytes.h"

void pack_nil(filterd_bytes *out);
void pack_bool(filterd_bytes *out, bool value);
void pack_int(filterd_bytes *out, int64_t value);
void pack_uint(filterd_bytes *out, uint64_t value);
void pack_real(filterd_bytes *out, double value);     /* nil for NaN */
void pack_text(filterd_bytes *out, const char *text); /* nil for NULL */
void pack_str(filterd_bytes *out, const char *text, size_t size);
void pack_bin(filterd_bytes *out, const void *data, size_t size);
void pack_bin_head(filterd_bytes *out, size_t size); /* the bytes follow */
void pack_array(filterd_bytes *out, size_t count);   /* the items follow */
void pack_map(filterd_bytes *out, size_t count);     /* keys and values follow in turn */
void pack_reals(filterd_bytes *out, const double *values, size_t count);
void pack_matrix(filterd_bytes *out, const double *values, size_t n); /* n x n, as rows */

/* A map's key with its value. Text may quote anything: bytes that are not UTF-8, which would stop
 * a client's decoder, become question marks. */
void pack_key_int(filterd_bytes *out, const char *key, int64_t value);
void pack_key_uint(filterd_bytes *out, const char *key, uint64_t value);
void pack_key_real(filterd_bytes *out, const char *key, double value);
void pack_key_text(filterd_bytes *out, const char *key, const char *text);
void pack_key_bool(filterd_bytes *out, const char *key, bool value);

/* The start of a message. `count` params follow, or for a response the result. */
void pack_request(filterd_bytes *out, uint32_t id, const char *method, size_t count);
void pack_notification(filterd_bytes *out, const char *method, size_t count);
void pack_response(filterd_bytes *out, uint32_t id);

/* Each is false for another type or a value out of range, and for a NULL object. */
bool unpack_int(const msgpack_object *object, int64_t *out);
bool unpack_real(const msgpack_object *object, double *out);  /* any number; NaN for nil */
bool unpack_time(const msgpack_object *object, int64_t *out); /* nanoseconds or a timestamp */
bool unpack_str(const msgpack_object *object, msgpack_object_str *out); /* str or bin */

bool unpack_equals(msgpack_object_str str, const char *text);

/* The value under a key. NULL if it has none or is no map. */
const msgpack_object *unpack_key(const msgpack_object *map, const char *key);

/* Item `index`. NULL if it is nil or past the end. */
const msgpack_object *unpack_param(msgpack_object_array params, size_t index);
