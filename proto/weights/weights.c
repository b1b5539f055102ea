#include "proto/weights/weights.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "core/base/memory.h"

#define FORMAT "1"
#define METADATA "__metadata__"
#define BLANK_CHECKSUM "00000000"
#define CHECKSUM_DIGITS (sizeof BLANK_CHECKSUM - 1)
#define PREFIX sizeof(uint64_t) /* the header's length comes first */
#define MAX_HEADER (1 << 20)    /* TENSORS_MAX entries need a fiftieth of this */

/* Where the checksum's digits lie in the file; 0 if nowhere. */
static size_t find_checksum(const uint8_t *file, size_t header_size)
{
    static const char key[] = "\"checksum\":\"";
    const uint8_t *at = memmem(file + PREFIX, header_size, key, sizeof key - 1);
    size_t offset = at ? (size_t)(at - file) + sizeof key - 1 : 0;
    return offset + CHECKSUM_DIGITS <= PREFIX + header_size ? offset : 0;
}

/* CRC-32 of the whole file, with the checksum's own digits read as zeros. */
static void checksum(const uint8_t *file, size_t size, size_t at, char digits[CHECKSUM_DIGITS + 1])
{
    uLong crc = crc32_z(0, file, at);
    crc = crc32_z(crc, (const Bytef *)BLANK_CHECKSUM, CHECKSUM_DIGITS);
    crc = crc32_z(crc, file + at + CHECKSUM_DIGITS, size - at - CHECKSUM_DIGITS);
    snprintf(digits, CHECKSUM_DIGITS + 1, "%08x", (unsigned)crc);
}

static json_t *describe_tensor(const tensor *array, size_t offset)
{
    json_t *shape = json_array();
    for (size_t i = 0; i < array->rank; i++)
        json_array_append_new(shape, json_integer((json_int_t)array->shape[i]));
    size_t end = offset + tensor_bytes(array);
    return json_pack("{s:s,s:o,s:[I,I]}", "dtype", array->type == TENSOR_F32 ? "F32" : "F64",
                     "shape", shape, "data_offsets", (json_int_t)offset, (json_int_t)end);
}

static char *encode_header(const tensors *set)
{
    json_t *notes = json_pack("{s:s,s:s}", "format", FORMAT, "checksum", BLANK_CHECKSUM);
    int failed = 0;
    for (size_t i = 0; i < set->note_count; i++)
        failed |= json_object_set_new(notes, set->notes[i].key, json_string(set->notes[i].value));
    json_t *header = json_pack("{s:o}", METADATA, notes);
    size_t offset = 0;
    for (size_t i = 0; i < set->count; i++) {
        const tensor *array = &set->items[i];
        failed |= json_object_set_new(header, array->name, describe_tensor(array, offset));
        offset += tensor_bytes(array);
    }
    char *text = failed ? NULL : json_dumps(header, JSON_COMPACT);
    json_decref(header);
    return text;
}

bool filterd_weights_encode(const tensors *set, filterd_bytes *out)
{
    char *header = encode_header(set);
    if (!header)
        return false;
    size_t start = out->size, header_size = memory_round_up(strlen(header), PREFIX);
    filterd_bytes_u64(out, header_size);
    filterd_bytes_printf(out, "%-*s", (int)header_size, header);
    free(header);
    for (size_t i = 0; i < set->count; i++)
        filterd_bytes_append(out, set->items[i].data, tensor_bytes(&set->items[i]));
    if (out->failed)
        return false;

    uint8_t *file = out->data + start;
    size_t at = find_checksum(file, header_size);
    char digits[CHECKSUM_DIGITS + 1];
    checksum(file, out->size - start, at, digits);
    memcpy(file + at, digits, CHECKSUM_DIGITS);
    return true;
}

static bool decode_notes(json_t *notes, tensors *set, filterd_error *error)
{
    const char *format = json_string_value(json_object_get(notes, "format"));
    if (!format || strcmp(format, FORMAT) != 0)
        return filterd_fail(error, 0, "the weights have format %.20s; this version reads " FORMAT,
                            format ? format : "(none)");
    const char *key;
    json_t *value;
    json_object_foreach(notes, key, value)
    {
        if (!json_is_string(value) || set->note_count == TENSORS_MAX)
            return filterd_fail(error, 0, "the metadata must be at most %d strings", TENSORS_MAX);
        if (strcmp(key, "format") != 0 && strcmp(key, "checksum") != 0)
            tensors_add_note(set, key, json_string_value(value));
    }
    return true;
}

/* Fills in the shape, if it is one of an array of exactly `bytes` bytes. */
static bool decode_shape(const json_t *shape, size_t bytes, tensor *array)
{
    size_t product = tensor_bytes(array); /* of one number, while the rank is 0 */
    array->rank = json_array_size(shape);
    if (!json_is_array(shape) || array->rank > TENSOR_MAX_RANK)
        return false;
    for (size_t i = 0; i < array->rank; i++) {
        const json_t *extent = json_array_get(shape, i);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0)
            return false;
        array->shape[i] = (size_t)json_integer_value(extent);
        if (__builtin_mul_overflow(product, array->shape[i], &product))
            return false;
    }
    return product == bytes;
}

static bool decode_tensor(const char *name, json_t *entry, bytes_reader body, tensors *set,
                          filterd_error *error)
{
    const char *type;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s,s:o,s:[I,I!]}", "dtype", &type, "shape", &shape, "data_offsets",
                    &begin, &end) != 0)
        return filterd_fail(error, 0, "the tensor `%s` needs dtype, shape and data_offsets", name);
    if (strcmp(type, "F32") != 0 && strcmp(type, "F64") != 0)
        return filterd_fail(error, 0, "the tensor `%s` is %s; it must be F32 or F64", name, type);
    if (begin < 0 || end < begin || (size_t)end > body.size)
        return filterd_fail(error, 0, "the tensor `%s` lies outside the file", name);
    tensor array = {.type = strcmp(type, "F32") == 0 ? TENSOR_F32 : TENSOR_F64};
    if (!decode_shape(shape, (size_t)(end - begin), &array))
        return filterd_fail(error, 0, "the shape of the tensor `%s` does not fit its bytes", name);
    if (set->count == TENSORS_MAX)
        return filterd_fail(error, 0, "the file has more than %d tensors", TENSORS_MAX);
    tensors_add(set, name, array.type, array.rank, array.shape, body.data + begin);
    return true;
}

static bool decode_header(json_t *header, bytes_reader body, tensors *set, filterd_error *error)
{
    if (!decode_notes(json_object_get(header, METADATA), set, error))
        return false;
    size_t total = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry)
    {
        if (strcmp(name, METADATA) == 0)
            continue;
        if (!decode_tensor(name, entry, body, set, error))
            return false;
        total += tensor_bytes(&set->items[set->count - 1]);
        if (total > body.size)
            break;
    }
    return total == body.size || filterd_fail(error, 0, "the tensors do not add up to the file");
}

static bool verify(const uint8_t *file, size_t size, size_t header_size, filterd_error *error)
{
    size_t at = find_checksum(file, header_size);
    if (!at)
        return filterd_fail(error, 0, "no checksum: the file is damaged, or not filterd's weights");
    char digits[CHECKSUM_DIGITS + 1];
    checksum(file, size, at, digits);
    return memcmp(file + at, digits, CHECKSUM_DIGITS) == 0 ||
           filterd_fail(error, 0, "the checksum is wrong: the file is damaged or half written");
}

tensors *filterd_weights_decode(const void *data, size_t size, filterd_error *error)
{
    bytes_reader reader = {.data = data, .size = size};
    size_t header_size = bytes_read_u64(&reader);
    const char *text = (const char *)bytes_take(&reader, header_size);
    if (!text || header_size > MAX_HEADER) {
        filterd_error_set(error, 0, "the file is cut short, or is not in safetensors format");
        return NULL;
    }
    if (!verify(data, size, header_size, error))
        return NULL;
    json_error_t cause;
    json_t *header = json_loadb(text, header_size, JSON_REJECT_DUPLICATES, &cause);
    if (!header) {
        filterd_error_set(error, 0, "the header is not JSON: %s", cause.text);
        return NULL;
    }
    tensors *set = tensors_new();
    if (!decode_header(header, reader, set, error)) {
        tensors_free(set);
        set = NULL;
    }
    json_decref(header);
    return set;
}
