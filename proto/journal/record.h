/* What happened to streams, as the payload of a block. A block needs no other block to be read.
 *
 * It names each stream once, with the hash of its model, and then refers to it by number. A stream
 * that is named with another model than before has switched to that model. Times and ids are
 * differences from the block's previous ones, so a tick takes about 6 bytes plus 8 a value. */
#pragma once

#include "core/streams/replay.h"
#include "proto/journal/block.h"
#include "proto/model/load.h"

#define JOURNAL_MAX_NAME 511 /* bytes in a stream's name: the longest key of a checkpoint */

/* A stream's number in the block being written. Starts as {0}, and lives with the stream. */
typedef struct {
    uint64_t block;
    uint32_t number;
} journal_mark;

/* The stream that a record is about. */
typedef struct {
    journal_mark *mark;
    const char *name;
    const filterd_model_info *model;
} journal_subject;

/* Starts as {0}. */
typedef struct {
    filterd_bytes bytes; /* room for a header, then the records; check `failed` */
    uint64_t block;      /* unique in the process */
    uint32_t streams;
    uint64_t t, id, clock;
    char hash[FILTERD_HASH_SIZE];
} journal_encoder;

/* Starts a block in the encoder's bytes, which the caller may have swapped for others. */
void journal_encoder_begin(journal_encoder *encoder);

static inline bool journal_encoder_is_empty(const journal_encoder *encoder)
{
    return encoder->streams == 0;
}

/* An accepted tick, with its resolved time and a value for each field. id may be NULL. */
void journal_encode_tick(journal_encoder *encoder, const journal_subject *stream, int64_t t,
                         const double *values, const stream_id *id);

/* Any record but a tick. STREAM_NAMED switches the stream to the subject's model. */
void journal_encode_change(journal_encoder *encoder, const journal_subject *stream,
                           const stream_record *change);

/* Starts as {0}. */
typedef struct {
    bytes_reader in;      /* `failed` once a record is malformed */
    filterd_bytes widths; /* room for each numbered stream's count of fields, u16 */
    size_t streams;
    uint64_t t, id, clock;
    int64_t at; /* for the next change: the block's time, until a record gives the clock */
    const char *hash;
    uint16_t fields;
} journal_decoder;

void journal_decoder_begin(journal_decoder *decoder, const journal_block *block);
void journal_decoder_free(journal_decoder *decoder);

/* False at the end, and at a malformed record. */
bool journal_decode(journal_decoder *decoder, stream_record *out);

/* Gives `visit` a block's records, each with its stream's name: all, or if `only` is not NULL, that
 * stream's. */
typedef void journal_visitor(void *context, const char *name, const stream_record *record);
bool journal_visit_block(const journal_block *block, const char *only, journal_visitor *visit,
                         void *context, filterd_error *error);

/* Decodes a block of records into the replay: all, or if `only` is not NULL, that stream's. With
 * `quiet` its listener hears nothing. */
bool journal_decode_block(const journal_block *block, stream_replay *replay, const char *only,
                          bool quiet, filterd_error *error);

/* A stream in a checkpoint, as it is once every block before `position` has been applied to it.
 * `now` is the running clock. */
void journal_encode_saved(const named_stream *stream, uint64_t position, int64_t now,
                          filterd_bytes *out);
bool journal_decode_saved(const char *name, bytes_reader in, stream_replay *replay,
                          filterd_error *error);

/* A model's files, as the payload of a JOURNAL_BLOCK_MODEL. The decoded source is the caller's. */
void journal_encode_model(const filterd_source *source, const char *hash, filterd_bytes *out);
bool journal_decode_model(const journal_block *block, char hash[FILTERD_HASH_SIZE],
                          filterd_source *out);
