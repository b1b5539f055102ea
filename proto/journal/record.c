#include "proto/journal/record.h"

#include <stdatomic.h>

#include "proto/journal/codec.h"
#include "proto/rpc/names.h"

void journal_encoder_begin(journal_encoder *encoder)
{
    static atomic_uint_fast64_t blocks;
    *encoder = (journal_encoder){.bytes = encoder->bytes, .block = ++blocks};
    journal_block_begin(&encoder->bytes);
}

static void name_stream(journal_encoder *encoder, const journal_subject *stream)
{
    *stream->mark = (journal_mark){encoder->block, encoder->streams};
    codec_put_name(encoder, stream->name, strlen(stream->name) + 1, stream->model->hash,
                   stream->model->fields);
}

void journal_encode_tick(journal_encoder *encoder, const journal_subject *stream, int64_t t,
                         const double *values, const stream_id *id)
{
    if (stream->mark->block != encoder->block)
        name_stream(encoder, stream);
    codec_put_tick(encoder, stream->mark->number, t, values, stream->model->fields, id);
}

void journal_encode_change(journal_encoder *encoder, const journal_subject *stream,
                           const stream_record *change)
{
    codec_put_clock(encoder, change->at);
    if (change->kind == STREAM_NAMED || stream->mark->block != encoder->block)
        name_stream(encoder, stream);
    if (change->kind != STREAM_NAMED)
        codec_put_change(encoder, stream->mark->number, change);
}

void journal_decoder_begin(journal_decoder *decoder, const journal_block *block)
{
    *decoder = (journal_decoder){
        .in = {block->payload, block->size, false}, .at = block->time, .widths = decoder->widths};
    decoder->in.failed =
        !filterd_bytes_reserve(&decoder->widths, codec_most_streams(block) * sizeof(uint16_t));
}

void journal_decoder_free(journal_decoder *decoder)
{
    filterd_bytes_free(&decoder->widths);
}

bool journal_decode(journal_decoder *decoder, stream_record *out)
{
    return codec_take(decoder, out);
}

/* Passes over the records of all streams but one. */
typedef struct {
    const char *name; /* or NULL for all */
    size_t size;
    size_t number, namings; /* its latest in the block, and how many it has had */
} stream_filter;

static stream_filter filter_for(const char *only)
{
    return (stream_filter){only, only ? strlen(only) + 1 : 0, SIZE_MAX, 0};
}

static bool may_have(const stream_filter *only, const journal_block *block)
{
    return block->size &&
           (!only->name || memmem(block->payload, block->size, only->name, only->size));
}

/* The records are numbered as if the block had no others. */
static bool take_wanted(journal_decoder *decoder, stream_filter *only, stream_record *out)
{
    while (codec_take(decoder, out)) {
        if (!only->name)
            return true;
        if (out->kind == STREAM_NAMED && codec_name_size(decoder, out) == only->size &&
            names_equal(out->name, only->name, only->size)) {
            only->number = out->stream;
            only->namings++;
        }
        if (out->stream == only->number) {
            out->stream = only->namings - 1;
            return true;
        }
    }
    return false;
}

static bool end_decoding(journal_decoder *decoder, filterd_error *error)
{
    journal_decoder_free(decoder);
    return !decoder->in.failed || filterd_fail(error, 0, "a record is malformed");
}

/* This and the next are flattened, so that passing over a record takes a few instructions. */
__attribute__((flatten)) bool journal_visit_block(const journal_block *block, const char *only,
                                                  journal_visitor *visit, void *context,
                                                  filterd_error *error)
{
    stream_filter filter = filter_for(only);
    if (!may_have(&filter, block))
        return true;
    journal_decoder decoder = {0};
    journal_decoder_begin(&decoder, block);
    filterd_bytes names = {0};
    for (stream_record record = {0}; take_wanted(&decoder, &filter, &record);) {
        if (record.kind == STREAM_NAMED)
            filterd_bytes_append(&names, &record.name, sizeof record.name);
        if (names.failed || !names.data)
            break;
        visit(context, ((const char **)names.data)[record.stream], &record);
    }
    bool ok = !names.failed || filterd_fail(error, 0, "out of memory");
    filterd_bytes_free(&names);
    return end_decoding(&decoder, error) && ok;
}

__attribute__((flatten)) bool journal_decode_block(const journal_block *block,
                                                   stream_replay *replay, const char *only,
                                                   bool quiet, filterd_error *error)
{
    stream_filter filter = filter_for(only);
    if (!may_have(&filter, block))
        return true;
    journal_decoder decoder = {0};
    journal_decoder_begin(&decoder, block);
    stream_replay_begin_block(replay, block->position, block->time, quiet,
                              block->format >= JOURNAL_FORMAT_WITH_ALARMS);
    bool ok = true;
    for (stream_record record = {0}; ok && take_wanted(&decoder, &filter, &record);)
        ok = stream_replay_apply(replay, &record, error);
    return end_decoding(&decoder, error) && ok && stream_replay_end_block(replay, error);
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
