#include "proto/journal/record.h"

#include <stdatomic.h>

#include "proto/rpc/names.h"

/* A record's first byte. These numbers are stored. Integers are LEB128, differences zigzag. */
enum {
    OP_MODEL = 1,   /* hash, NUL, fields: the model of the streams named from here on */
    OP_STREAM,      /* name, NUL */
    OP_TICK,        /* stream, time, values */
    OP_TICK_ID,     /* stream, time, id, values */
    OP_TICK_SOURCE, /* stream, time, id, length of the source, source, values */
    OP_RESET,       /* stream. These and the rest are in the order of stream_record_kind */
    OP_REMOVAL,     /* stream */
    OP_KEEP,        /* stream */
    OP_REVERT,      /* stream, time */
    OP_DROP_UNDO,   /* stream */
};

#define MAX_INTEGER 10 /* bytes of 64 bits in LEB128 */
#define MAX_TICK_HEAD (1 + 4 * MAX_INTEGER + STREAM_MAX_SOURCE)

static inline uint8_t *put_integer(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

/* Unsigned, so that any two values have a difference. */
static inline uint8_t *put_difference(uint8_t *at, uint64_t *previous, int64_t value)
{
    uint64_t step = (uint64_t)value - *previous;
    *previous = (uint64_t)value;
    return put_integer(at, (step << 1) ^ (0 - (step >> 63)));
}

void journal_encoder_begin(journal_encoder *encoder)
{
    static atomic_uint_fast64_t blocks;
    *encoder = (journal_encoder){.bytes = encoder->bytes, .block = ++blocks};
    journal_block_begin(&encoder->bytes);
}

static void name_stream(journal_encoder *encoder, const journal_subject *stream)
{
    size_t name_size = strlen(stream->name) + 1;
    *stream->mark = (journal_mark){encoder->block, encoder->streams++};
    uint8_t *at =
        filterd_bytes_reserve(&encoder->bytes, 2 + FILTERD_HASH_SIZE + MAX_INTEGER + name_size);
    if (!at)
        return;
    if (memcmp(encoder->hash, stream->model->hash, FILTERD_HASH_SIZE) != 0) {
        memcpy(encoder->hash, stream->model->hash, FILTERD_HASH_SIZE);
        *at++ = OP_MODEL;
        at = mempcpy(at, encoder->hash, FILTERD_HASH_SIZE);
        at = put_integer(at, stream->model->fields);
    }
    *at++ = OP_STREAM;
    at = mempcpy(at, stream->name, name_size);
    encoder->bytes.size = (size_t)(at - encoder->bytes.data);
}

/* Writes the record's first byte and its stream, with room for `more`. NULL if memory runs out. */
static inline uint8_t *begin_record(journal_encoder *encoder, const journal_subject *stream,
                                    uint8_t op, size_t more)
{
    if (stream->mark->block != encoder->block)
        name_stream(encoder, stream);
    uint8_t *at = filterd_bytes_reserve(&encoder->bytes, 1 + MAX_INTEGER + more);
    if (!at)
        return NULL;
    *at = op;
    return put_integer(at + 1, stream->mark->number);
}

void journal_encode_tick(journal_encoder *encoder, const journal_subject *stream, int64_t t,
                         const double *values, const stream_id *id)
{
    size_t fields = stream->model->fields;
    uint8_t op = !id ? OP_TICK : id->source_size ? OP_TICK_SOURCE : OP_TICK_ID;
    uint8_t *at = begin_record(encoder, stream, op, MAX_TICK_HEAD + fields * sizeof *values);
    if (!at)
        return;
    at = put_difference(at, &encoder->t, t);
    if (id)
        at = put_difference(at, &encoder->id, id->number);
    if (op == OP_TICK_SOURCE)
        at = mempcpy(put_integer(at, id->source_size), id->source, id->source_size);
    /* Most ticks have a value or two, for which a call to memcpy costs more than the copy. */
    for (size_t i = 0; i < fields; i++, at += sizeof *values)
        memcpy(at, &values[i], sizeof *values);
    encoder->bytes.size = (size_t)(at - encoder->bytes.data);
}

void journal_encode_change(journal_encoder *encoder, const journal_subject *stream,
                           stream_record_kind kind, int64_t t)
{
    if (kind == STREAM_NAMED) {
        name_stream(encoder, stream);
        return;
    }
    uint8_t *at = begin_record(encoder, stream, OP_RESET + (kind - STREAM_RESET), MAX_INTEGER);
    if (at && kind == STREAM_REVERT)
        at = put_difference(at, &encoder->t, t);
    if (at)
        encoder->bytes.size = (size_t)(at - encoder->bytes.data);
}

static bool malformed(bytes_reader *in)
{
    in->failed = true;
    return false;
}

static inline uint64_t take_integer(bytes_reader *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint8_t *byte = bytes_take(in, 1);
        if (!byte)
            break;
        value |= (uint64_t)(*byte & 0x7f) << shift;
        if (*byte < 0x80)
            return value;
    }
    return malformed(in);
}

static inline int64_t take_difference(bytes_reader *in, uint64_t *previous)
{
    uint64_t zigzag = take_integer(in);
    *previous += (zigzag >> 1) ^ (0 - (zigzag & 1));
    return (int64_t)*previous;
}

void journal_decoder_begin(journal_decoder *decoder, const void *payload, size_t size)
{
    *decoder = (journal_decoder){.in = {payload, size, false}, .widths = decoder->widths};
    decoder->widths.size = 0;
}

void journal_decoder_free(journal_decoder *decoder)
{
    filterd_bytes_free(&decoder->widths);
}

static bool decode_model(journal_decoder *decoder)
{
    decoder->hash = (const char *)bytes_take(&decoder->in, FILTERD_HASH_SIZE);
    uint64_t fields = take_integer(&decoder->in);
    if (decoder->in.failed || !stream_is_hash(decoder->hash) || fields > FILTERD_MAX_FIELDS)
        return malformed(&decoder->in);
    decoder->fields = (uint16_t)fields;
    return true;
}

static bool decode_stream(journal_decoder *decoder, stream_record *out)
{
    bytes_reader *in = &decoder->in;
    size_t length = strnlen((const char *)in->data, in->size);
    *out = (stream_record){.kind = STREAM_NAMED,
                           .stream = decoder->widths.size / sizeof decoder->fields,
                           .fields = decoder->fields,
                           .name = (const char *)bytes_take(in, length + 1),
                           .hash = decoder->hash};
    filterd_bytes_append(&decoder->widths, &decoder->fields, sizeof decoder->fields);
    if (!out->name || !out->hash || !length || length > JOURNAL_MAX_NAME || decoder->widths.failed)
        return malformed(in);
    return true;
}

static bool decode_tick(journal_decoder *decoder, uint8_t op, stream_record *out)
{
    bytes_reader *in = &decoder->in;
    out->kind = STREAM_TICK;
    out->t = take_difference(in, &decoder->t);
    out->has_id = op != OP_TICK;
    out->id = (stream_id){.source = ""};
    if (out->has_id)
        out->id.number = take_difference(in, &decoder->id);
    if (op == OP_TICK_SOURCE) {
        out->id.source_size = take_integer(in);
        out->id.source = (const char *)bytes_take(in, out->id.source_size);
    }
    out->values = bytes_take(in, out->fields * sizeof(double));
    return !in->failed;
}

bool journal_decode(journal_decoder *decoder, stream_record *out)
{
    bytes_reader *in = &decoder->in;
    uint8_t op = OP_MODEL;
    while (op == OP_MODEL) {
        if (in->failed || !in->size)
            return false;
        bytes_read(in, &op, 1);
        if (op == OP_MODEL && !decode_model(decoder))
            return false;
    }
    if (op == OP_STREAM)
        return decode_stream(decoder, out);

    uint16_t fields;
    out->stream = take_integer(in);
    if (in->failed || op < OP_TICK || op > OP_DROP_UNDO ||
        out->stream >= decoder->widths.size / sizeof fields)
        return malformed(in);
    memcpy(&fields, decoder->widths.data + out->stream * sizeof fields, sizeof fields);
    out->fields = fields;
    if (op < OP_RESET)
        return decode_tick(decoder, op, out);
    out->kind = STREAM_RESET + (op - OP_RESET);
    if (op == OP_REVERT)
        out->t = take_difference(in, &decoder->t);
    return !in->failed;
}

/* It is flattened, so that passing over another stream's record takes a few instructions. */
__attribute__((flatten)) bool journal_decode_block(const journal_block *block,
                                                   stream_replay *replay, const char *only,
                                                   bool quiet, filterd_error *error)
{
    size_t only_size = only ? strlen(only) + 1 : 0;
    if (only && !(block->size && memmem(block->payload, block->size, only, only_size)))
        return true;
    journal_decoder decoder = {0};
    journal_decoder_begin(&decoder, block->payload, block->size);
    stream_replay_begin_block(replay, block->position, block->time, quiet);
    bool ok = true;
    size_t number = SIZE_MAX, namings = 0; /* of `only`: its latest, and how many it has had */
    for (stream_record record; ok && journal_decode(&decoder, &record);) {
        if (only && record.kind == STREAM_NAMED &&
            (const char *)decoder.in.data == record.name + only_size &&
            names_equal(record.name, only, only_size)) {
            number = record.stream;
            namings++;
        }
        if (only && record.stream != number)
            continue;
        /* The replay numbers the streams that it is told of. */
        record.stream = only ? namings - 1 : record.stream;
        ok = stream_replay_apply(replay, &record, error);
    }
    journal_decoder_free(&decoder);
    if (decoder.in.failed)
        return filterd_fail(error, 0, "a record is malformed");
    return ok && stream_replay_end_block(replay, error);
}

void journal_encode_saved(const named_stream *stream, uint64_t position, int64_t now,
                          filterd_bytes *out)
{
    filterd_bytes_append(out, named_stream_info(stream)->hash, FILTERD_HASH_SIZE);
    filterd_bytes_u64(out, position);
    filterd_bytes_u64(out, (uint64_t)stream->seen);
    named_stream_save(stream, now, out);
}

bool journal_decode_saved(const char *name, bytes_reader in, stream_replay *replay,
                          filterd_error *error)
{
    saved_stream saved = {.name = name, .hash = (const char *)bytes_take(&in, FILTERD_HASH_SIZE)};
    saved.position = bytes_read_u64(&in);
    saved.seen = (int64_t)bytes_read_u64(&in);
    saved.contents = in;
    if (in.failed || !stream_is_hash(saved.hash))
        return filterd_fail(error, 0, "a saved stream is malformed");
    return stream_replay_restore(replay, &saved, error);
}

void journal_encode_model(const filterd_source *source, const char *hash, filterd_bytes *out)
{
    filterd_bytes_append(out, hash, FILTERD_HASH_SIZE);
    for (size_t part = 0; part < FILTERD_PARTS; part++) {
        const filterd_bytes *file = &source->parts[part];
        if (!file->data)
            continue;
        filterd_bytes_u64(out, part);
        filterd_bytes_u64(out, file->size);
        filterd_bytes_append(out, file->data, file->size);
    }
}

static bool decode_part(bytes_reader *in, filterd_source *source)
{
    uint64_t part = bytes_read_u64(in), size = bytes_read_u64(in);
    const uint8_t *data = bytes_take(in, size);
    if (!data || part >= FILTERD_PARTS || source->parts[part].data ||
        !filterd_bytes_reserve(&source->parts[part], size))
        return false;
    filterd_bytes_append(&source->parts[part], data, size);
    source->parts[part].data[size] = 0;
    return true;
}

bool journal_decode_model(const journal_block *block, char hash[FILTERD_HASH_SIZE],
                          filterd_source *out)
{
    bytes_reader in = {block->payload, block->size, false};
    *out = (filterd_source){0};
    bytes_read(&in, hash, FILTERD_HASH_SIZE);
    bool ok = !in.failed && stream_is_hash(hash);
    while (ok && in.size)
        ok = decode_part(&in, out);
    if (ok && out->parts[FILTERD_PART_YAML].data)
        return true;
    for (size_t part = 0; part < FILTERD_PARTS; part++)
        filterd_bytes_free(&out->parts[part]);
    return false;
}
