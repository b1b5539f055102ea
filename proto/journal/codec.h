/* The bytes of a block's records, for proto/journal alone. These are inline, since passing over a
 * record or copying it must take only a few instructions. */
#pragma once

#include "proto/journal/record.h"

/* A record's first byte. These numbers are stored. Integers are LEB128, differences zigzag. */
enum {
    OP_MODEL = 1,   /* hash, NUL, fields: the model of the streams named from here on */
    OP_STREAM,      /* name, NUL */
    OP_TICK,        /* stream, time, values */
    OP_TICK_ID,     /* stream, time, id, values */
    OP_TICK_SOURCE, /* stream, time, id, length of the source, source, values */
    OP_RESET,       /* stream. This and the next five are in the order of stream_record_kind */
    OP_REMOVAL,     /* stream */
    OP_KEEP,        /* stream */
    OP_REVERT,      /* stream, time */
    OP_DROP_UNDO,   /* stream */
    OP_ALARM,       /* stream, 1 if on + 2 if a tick turned it, seq, name, NUL */
    OP_CLOCK,       /* a difference from the last: when the changes from here on happened */
};

#define CODEC_INTEGER 10 /* bytes of 64 bits in LEB128 */

static inline uint8_t *codec_put_integer(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

/* Unsigned, so that any two values have a difference. */
static inline uint8_t *codec_put_difference(uint8_t *at, uint64_t *previous, int64_t value)
{
    uint64_t step = (uint64_t)value - *previous;
    *previous = (uint64_t)value;
    return codec_put_integer(at, (step << 1) ^ (0 - (step >> 63)));
}

static inline void codec_end(journal_encoder *encoder, const uint8_t *end)
{
    encoder->bytes.size = (size_t)(end - encoder->bytes.data);
}

/* Gives the stream the next number. `size` counts the NUL. */
static inline void codec_put_name(journal_encoder *encoder, const char *name, size_t size,
                                  const char *hash, size_t fields)
{
    encoder->streams++;
    uint8_t *at =
        filterd_bytes_reserve(&encoder->bytes, 2 + FILTERD_HASH_SIZE + CODEC_INTEGER + size);
    if (!at)
        return;
    if (memcmp(encoder->hash, hash, FILTERD_HASH_SIZE) != 0) {
        memcpy(encoder->hash, hash, FILTERD_HASH_SIZE);
        *at++ = OP_MODEL;
        at = codec_put_integer(mempcpy(at, hash, FILTERD_HASH_SIZE), fields);
    }
    *at++ = OP_STREAM;
    codec_end(encoder, mempcpy(at, name, size));
}

static inline void codec_put_tick(journal_encoder *encoder, uint32_t stream, int64_t t,
                                  const void *values, size_t fields, const stream_id *id)
{
    uint8_t op = !id ? OP_TICK : id->source_size ? OP_TICK_SOURCE : OP_TICK_ID;
    uint8_t *at = filterd_bytes_reserve(&encoder->bytes, 1 + 4 * CODEC_INTEGER + STREAM_MAX_SOURCE +
                                                             fields * sizeof(double));
    if (!at)
        return;
    *at = op;
    at = codec_put_difference(codec_put_integer(at + 1, stream), &encoder->t, t);
    if (id)
        at = codec_put_difference(at, &encoder->id, id->number);
    if (op == OP_TICK_SOURCE)
        at = mempcpy(codec_put_integer(at, id->source_size), id->source, id->source_size);
    /* Most ticks have a value or two, for which a call to memcpy costs more than the copy. */
    if (fields == 1)
        memcpy(at, values, sizeof(double));
    else
        for (size_t i = 0; i < fields * sizeof(double); i += sizeof(double))
            memcpy(at + i, (const uint8_t *)values + i, sizeof(double));
    codec_end(encoder, at + fields * sizeof(double));
}

static inline void codec_put_clock(journal_encoder *encoder, int64_t now)
{
    uint8_t *at = filterd_bytes_reserve(&encoder->bytes, 1 + CODEC_INTEGER);
    if (!at || (encoder->clock && encoder->clock == (uint64_t)now))
        return;
    *at = OP_CLOCK;
    codec_end(encoder, codec_put_difference(at + 1, &encoder->clock, now));
}

/* Any record but a tick or a naming, without its clock. */
static inline void codec_put_change(journal_encoder *encoder, uint32_t stream,
                                    const stream_record *change)
{
    size_t size = change->kind == STREAM_ALARM ? strlen(change->alarm) + 1 : 0;
    uint8_t *at = filterd_bytes_reserve(&encoder->bytes, 2 + 2 * CODEC_INTEGER + size);
    if (!at)
        return;
    *at = OP_RESET + (change->kind - STREAM_RESET);
    at = codec_put_integer(at + 1, stream);
    if (change->kind == STREAM_REVERT)
        at = codec_put_difference(at, &encoder->t, change->t);
    if (change->kind == STREAM_ALARM) {
        *at = (uint8_t)(change->on | change->by_tick << 1);
        at = mempcpy(codec_put_integer(at + 1, change->seq), change->alarm, size);
    }
    codec_end(encoder, at);
}

/* A naming takes three bytes or more. With room for so many, decoding allocates nothing. */
static inline size_t codec_most_streams(const journal_block *block)
{
    return block->size / 3 + 1;
}

static inline bool codec_malformed(bytes_reader *in)
{
    in->failed = true;
    return false;
}

static inline uint64_t codec_take_integer(bytes_reader *in)
{
    uint64_t value = 0;
    size_t most = in->size < CODEC_INTEGER ? in->size : CODEC_INTEGER;
    for (size_t i = 0; i < most; i++) {
        uint64_t byte = in->data[i];
        value |= (byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            in->data += i + 1;
            in->size -= i + 1;
            return value;
        }
    }
    return codec_malformed(in);
}

static inline int64_t codec_add_difference(uint64_t *previous, uint64_t zigzag)
{
    *previous += (zigzag >> 1) ^ (0 - (zigzag & 1));
    return (int64_t)*previous;
}

static inline int64_t codec_take_difference(bytes_reader *in, uint64_t *previous)
{
    return codec_add_difference(previous, codec_take_integer(in));
}

/* NULL unless it ends with a NUL. */
static inline const char *codec_take_text(bytes_reader *in)
{
    return (const char *)bytes_take(in, strnlen((const char *)in->data, in->size) + 1);
}

static inline bool codec_take_model(journal_decoder *decoder)
{
    decoder->hash = (const char *)bytes_take(&decoder->in, FILTERD_HASH_SIZE);
    uint64_t fields = codec_take_integer(&decoder->in);
    if (decoder->in.failed || !stream_is_hash(decoder->hash) || fields > FILTERD_MAX_FIELDS)
        return codec_malformed(&decoder->in);
    decoder->fields = (uint16_t)fields;
    return true;
}

/* The size, with its NUL, of the name that has just been taken. */
static inline size_t codec_name_size(const journal_decoder *decoder, const stream_record *named)
{
    return (size_t)((const char *)decoder->in.data - named->name);
}

static inline size_t codec_number_stream(journal_decoder *decoder)
{
    ((uint16_t *)decoder->widths.data)[decoder->streams] = decoder->fields;
    return decoder->streams++;
}

static inline bool codec_take_name(journal_decoder *decoder, stream_record *out)
{
    out->kind = STREAM_NAMED;
    out->fields = decoder->fields;
    out->name = codec_take_text(&decoder->in);
    out->hash = decoder->hash;
    if (!out->name || !out->hash || !*out->name ||
        codec_name_size(decoder, out) > JOURNAL_MAX_NAME + 1)
        return codec_malformed(&decoder->in);
    out->stream = codec_number_stream(decoder);
    return true;
}

static inline bool codec_take_tick(journal_decoder *decoder, uint8_t op, stream_record *out)
{
    bytes_reader *in = &decoder->in;
    out->kind = STREAM_TICK;
    out->t = codec_take_difference(in, &decoder->t);
    out->has_id = op != OP_TICK;
    out->id = (stream_id){.source = ""};
    if (out->has_id)
        out->id.number = codec_take_difference(in, &decoder->id);
    if (op == OP_TICK_SOURCE) {
        out->id.source_size = codec_take_integer(in);
        out->id.source = (const char *)bytes_take(in, out->id.source_size);
    }
    out->values = bytes_take(in, out->fields * sizeof(double));
    return !in->failed;
}

static inline bool codec_take_change(journal_decoder *decoder, uint8_t op, stream_record *out)
{
    bytes_reader *in = &decoder->in;
    out->kind = STREAM_RESET + (op - OP_RESET);
    if (op == OP_REVERT)
        out->t = codec_take_difference(in, &decoder->t);
    if (op == OP_ALARM) {
        uint64_t bits = codec_take_integer(in);
        out->on = bits & 1;
        out->by_tick = bits & 2;
        out->seq = codec_take_integer(in);
        out->alarm = codec_take_text(in);
    }
    return !in->failed;
}

/* As journal_decode. It sets only the members that the record's kind has. */
static inline bool codec_take(journal_decoder *decoder, stream_record *out)
{
    bytes_reader *in = &decoder->in;
    uint8_t op = OP_MODEL;
    while (op == OP_MODEL || op == OP_CLOCK) {
        if (in->failed || !in->size)
            return false;
        bytes_read(in, &op, 1);
        if (op == OP_MODEL && !codec_take_model(decoder))
            return false;
        if (op == OP_CLOCK)
            decoder->at = codec_take_difference(in, &decoder->clock);
    }
    out->at = decoder->at;
    if (op == OP_STREAM)
        return codec_take_name(decoder, out);

    out->stream = codec_take_integer(in);
    if (in->failed || op < OP_TICK || op > OP_ALARM || out->stream >= decoder->streams)
        return codec_malformed(in);
    out->fields = ((const uint16_t *)decoder->widths.data)[out->stream];
    return op < OP_RESET ? codec_take_tick(decoder, op, out) : codec_take_change(decoder, op, out);
}
