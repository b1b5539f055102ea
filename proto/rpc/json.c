#include "proto/rpc/json.h"

#include <msgpack.h>

#include "proto/text/json.h"
#include "proto/text/number.h"

static void write_whole(filterd_bytes *out, uint64_t value)
{
    char text[FILTERD_NUMBER_SIZE];
    filterd_bytes_append(out, text, number_format_whole(value, text));
}

static void write_array(filterd_bytes *out, msgpack_object_array array)
{
    filterd_json_raw(out, "[");
    for (size_t i = 0; i < array.size; i++) {
        filterd_json_raw(out, i ? "," : "");
        rpc_json_write(out, &array.ptr[i]);
    }
    filterd_json_raw(out, "]");
}

static void write_map(filterd_bytes *out, msgpack_object_map map)
{
    filterd_json_raw(out, "{");
    for (size_t i = 0; i < map.size; i++) {
        filterd_json_raw(out, i ? "," : "");
        if (map.ptr[i].key.type == MSGPACK_OBJECT_STR)
            rpc_json_write(out, &map.ptr[i].key);
        else
            filterd_json_string(out, "");
        filterd_json_raw(out, ":");
        rpc_json_write(out, &map.ptr[i].val);
    }
    filterd_json_raw(out, "}");
}

void rpc_json_write(filterd_bytes *out, const msgpack_object *value)
{
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        filterd_json_raw(out, value->via.boolean ? "true" : "false");
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        write_whole(out, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        filterd_json_raw(out, "-");
        write_whole(out, -(uint64_t)value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        filterd_json_number(out, value->via.f64);
        break;
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        filterd_json_string_sized(out, value->via.str.ptr, value->via.str.size);
        break;
    case MSGPACK_OBJECT_ARRAY:
        write_array(out, value->via.array);
        break;
    case MSGPACK_OBJECT_MAP:
        write_map(out, value->via.map);
        break;
    default:
        filterd_json_raw(out, "null");
    }
}

void rpc_json_from_packed(filterd_bytes *out, const filterd_bytes *packed)
{
    msgpack_unpacked value;
    msgpack_unpacked_init(&value);
    if (!packed->failed && msgpack_unpack_next(&value, (const char *)packed->data, packed->size,
                                               NULL) == MSGPACK_UNPACK_SUCCESS)
        rpc_json_write(out, &value.data);
    else
        out->failed = true;
    msgpack_unpacked_destroy(&value);
}
