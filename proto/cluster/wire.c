#include "proto/cluster/wire.h"

#define XXH_INLINE_ALL
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "proto/journal/record.h"

void wire_put_blob(filterd_bytes *out, const void *data, size_t size)
{
    uint32_t length = (uint32_t)size;
    out->failed |= length != size;
    filterd_bytes_append(out, &length, sizeof length);
    filterd_bytes_append(out, data, size);
}

void wire_put_text(filterd_bytes *out, const char *text)
{
    wire_put_blob(out, text, strlen(text) + 1);
}

void wire_put_model(filterd_bytes *out, const wire_model *model)
{
    wire_put_text(out, model->name);
    wire_put_text(out, model->hash);
    filterd_bytes_u64(out, model->revision);
    filterd_bytes_u64(out, model->fields);
    filterd_bytes_u64(out, model->serving);
}

bytes_reader wire_blob(bytes_reader *in)
{
    uint32_t size = 0;
    bytes_read(in, &size, sizeof size);
    return wire_slice(in, size);
}

const char *wire_text(bytes_reader *in)
{
    bytes_reader text = wire_blob(in);
    if (text.size && !text.data[text.size - 1])
        return (const char *)text.data;
    in->failed = true;
    return "";
}

static void read_text(bytes_reader *in, char *out, size_t room)
{
    const char *text = wire_text(in);
    memcpy(out, text, strnlen(text, room - 1));
}

bool wire_read_model(bytes_reader *in, wire_model *out)
{
    if (!in->size)
        return false;
    *out = (wire_model){0};
    read_text(in, out->name, sizeof out->name);
    read_text(in, out->hash, sizeof out->hash);
    out->revision = bytes_read_u64(in);
    out->fields = bytes_read_u64(in);
    out->serving = bytes_read_u64(in);
    in->failed |= !stream_is_hash(out->hash);
    return !in->failed;
}

uint64_t wire_fields_digest(const filterd_model *model)
{
    const filterd_texts *fields = &filterd_model_describe(model)->spec->fields;
    uint64_t digest = 0;
    for (size_t i = 0; i < fields->count; i++)
        digest = XXH3_64bits_withSeed(fields->items[i].text, strlen(fields->items[i].text), digest);
    return digest;
}

void wire_require(const filterd_bytes *bytes)
{
    if (bytes->failed) {
        fputs("filterd: out of memory\n", stderr);
        abort();
    }
}

uint64_t wire_digest(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}
