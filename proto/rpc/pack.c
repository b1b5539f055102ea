#include "proto/rpc/pack.h"

#include <math.h>
#include <msgpack.h>
#include <msgpack/timestamp.h>

#include "core/base/duration.h"
#include "proto/rpc/frame.h"
#include "proto/text/json.h"

static int append(void *out, const char *data, size_t size)
{
    filterd_bytes_append(out, data, size);
    return 0;
}

#define PACKER(out) (&(msgpack_packer){out, append})

void pack_nil(filterd_bytes *out)
{
    msgpack_pack_nil(PACKER(out));
}

void pack_bool(filterd_bytes *out, bool value)
{
    (value ? msgpack_pack_true : msgpack_pack_false)(PACKER(out));
}

void pack_int(filterd_bytes *out, int64_t value)
{
    msgpack_pack_int64(PACKER(out), value);
}

void pack_uint(filterd_bytes *out, uint64_t value)
{
    msgpack_pack_uint64(PACKER(out), value);
}

void pack_real(filterd_bytes *out, double value)
{
    if (isnan(value))
        pack_nil(out);
    else
        msgpack_pack_double(PACKER(out), value);
}

void pack_text(filterd_bytes *out, const char *text)
{
    if (text)
        pack_str(out, text, strlen(text));
    else
        pack_nil(out);
}

void pack_str(filterd_bytes *out, const char *text, size_t size)
{
    msgpack_pack_str_with_body(PACKER(out), text, size);
}

void pack_bin(filterd_bytes *out, const void *data, size_t size)
{
    msgpack_pack_bin_with_body(PACKER(out), data, size);
}

void pack_bin_head(filterd_bytes *out, size_t size)
{
    msgpack_pack_bin(PACKER(out), size);
}

void pack_array(filterd_bytes *out, size_t count)
{
    msgpack_pack_array(PACKER(out), count);
}

void pack_map(filterd_bytes *out, size_t count)
{
    msgpack_pack_map(PACKER(out), count);
}

void pack_reals(filterd_bytes *out, const double *values, size_t count)
{
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_real(out, values[i]);
}

void pack_matrix(filterd_bytes *out, const double *values, size_t n)
{
    pack_array(out, n);
    for (size_t i = 0; i < n; i++)
        pack_reals(out, values + i * n, n);
}

void pack_key_int(filterd_bytes *out, const char *key, int64_t value)
{
    pack_text(out, key);
    pack_int(out, value);
}

void pack_key_uint(filterd_bytes *out, const char *key, uint64_t value)
{
    pack_text(out, key);
    pack_uint(out, value);
}

void pack_key_real(filterd_bytes *out, const char *key, double value)
{
    pack_text(out, key);
    pack_real(out, value);
}

void pack_key_text(filterd_bytes *out, const char *key, const char *text)
{
    pack_text(out, key);
    pack_text(out, text);
    size_t size = text && !out->failed ? strlen(text) : 0;
    uint8_t *copy = size ? out->data + out->size - size : NULL;
    for (size_t i = 0, length; i < size; i += length ? length : 1) {
        length = copy[i] < 0x80 ? 1 : filterd_utf8_length(copy + i, size - i);
        if (!length)
            copy[i] = '?';
    }
}

void pack_key_bool(filterd_bytes *out, const char *key, bool value)
{
    pack_text(out, key);
    pack_bool(out, value);
}

void pack_request(filterd_bytes *out, uint32_t id, const char *method, size_t count)
{
    pack_array(out, 4);
    pack_uint(out, RPC_REQUEST);
    pack_uint(out, id);
    pack_text(out, method);
    pack_array(out, count);
}

void pack_notification(filterd_bytes *out, const char *method, size_t count)
{
    pack_array(out, 3);
    pack_uint(out, RPC_NOTIFICATION);
    pack_text(out, method);
    pack_array(out, count);
}

void pack_response(filterd_bytes *out, uint32_t id)
{
    pack_array(out, 4);
    pack_uint(out, RPC_RESPONSE);
    pack_uint(out, id);
    pack_nil(out);
}

bool unpack_int(const msgpack_object *object, int64_t *out)
{
    if (!object || !(object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
                     (object->type == MSGPACK_OBJECT_POSITIVE_INTEGER && object->via.i64 >= 0)))
        return false;
    *out = object->via.i64;
    return true;
}

bool unpack_real(const msgpack_object *object, double *out)
{
    if (!object)
        return false;
    switch (object->type) {
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        *out = object->via.f64;
        return true;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        *out = (double)object->via.u64;
        return true;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *out = (double)object->via.i64;
        return true;
    case MSGPACK_OBJECT_NIL:
        *out = NAN;
        return true;
    default:
        return false;
    }
}

bool unpack_time(const msgpack_object *object, int64_t *out)
{
    if (unpack_int(object, out))
        return true;
    msgpack_timestamp stamp;
    if (!object || !msgpack_object_to_timestamp(object, &stamp) || stamp.tv_nsec >= DURATION_SECOND)
        return false;
    return !__builtin_mul_overflow(stamp.tv_sec, DURATION_SECOND, out) &&
           !__builtin_add_overflow(*out, (int64_t)stamp.tv_nsec, out);
}

bool unpack_str(const msgpack_object *object, msgpack_object_str *out)
{
    if (!object || (object->type != MSGPACK_OBJECT_STR && object->type != MSGPACK_OBJECT_BIN))
        return false;
    *out = object->via.str;
    return true;
}

bool unpack_equals(msgpack_object_str str, const char *text)
{
    return str.size == strlen(text) && (!str.size || !memcmp(str.ptr, text, str.size));
}

const msgpack_object *unpack_key(const msgpack_object *map, const char *key)
{
    if (!map || map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    for (size_t i = 0; i < map->via.map.size; i++) {
        msgpack_object_str name;
        if (unpack_str(&map->via.map.ptr[i].key, &name) && unpack_equals(name, key))
            return &map->via.map.ptr[i].val;
    }
    return NULL;
}

const msgpack_object *unpack_param(msgpack_object_array params, size_t index)
{
    bool given = index < params.size && params.ptr[index].type != MSGPACK_OBJECT_NIL;
    return given ? &params.ptr[index] : NULL;
}
