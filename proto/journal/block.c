#include "proto/journal/block.h"

#include "proto/journal/checksum.h"

typedef struct {
    char magic[2];
    uint8_t format, kind;
    uint32_t header_checksum;
    uint64_t size;
    int64_t time;
    uint64_t payload_checksum;
} stored_header;

_Static_assert(sizeof(stored_header) == JOURNAL_HEADER_SIZE, "the header has no padding");

static uint32_t checksum_of(stored_header header, uint64_t position)
{
    header.header_checksum = 0;
    return (uint32_t)XXH3_64bits_withSeed(&header, sizeof header, position);
}

static bool read_whole(const uint8_t *bytes, uint64_t position, stored_header *header)
{
    memcpy(header, bytes, sizeof *header);
    return !memcmp(header->magic, "FJ", 2) &&
           header->header_checksum == checksum_of(*header, position);
}

void journal_block_write_header(const journal_block *block, uint8_t header[JOURNAL_HEADER_SIZE])
{
    stored_header stored = {{'F', 'J'}, JOURNAL_FORMAT, block->kind, 0, block->size, block->time,
                            0};
    if (block->kind != JOURNAL_BLOCK_GAP)
        stored.payload_checksum = XXH3_64bits(block->payload, block->size);
    stored.header_checksum = checksum_of(stored, block->position);
    memcpy(header, &stored, sizeof stored);
}

bool journal_block_read_header(const uint8_t header[JOURNAL_HEADER_SIZE], uint64_t position,
                               journal_block *out, filterd_error *error)
{
    stored_header stored;
    if (!read_whole(header, position, &stored))
        return filterd_fail(error, 0, "a block's header does not match its checksum");
    if (!stored.format || stored.format > JOURNAL_FORMAT)
        return filterd_fail(error, 0, "it has format %d, and this release reads up to format %d",
                            stored.format, JOURNAL_FORMAT);
    if (position > INT64_MAX || stored.size > INT64_MAX - position)
        return filterd_fail(error, 0, "a block claims an impossible size");
    *out = (journal_block){.kind = stored.kind,
                           .position = position,
                           .time = stored.time,
                           .size = stored.size,
                           .checksum = stored.payload_checksum,
                           .format = stored.format};
    return true;
}

bool journal_block_is_newer(const uint8_t header[JOURNAL_HEADER_SIZE], uint64_t position)
{
    stored_header stored;
    return read_whole(header, position, &stored) && stored.format > JOURNAL_FORMAT;
}

bool journal_block_check_payload(const journal_block *block, filterd_error *error)
{
    if (XXH3_64bits(block->payload, block->size) != block->checksum)
        return filterd_fail(error, 0, "a block's content does not match its checksum");
    return true;
}

void journal_block_begin(filterd_bytes *buffer)
{
    static const uint8_t blank[JOURNAL_HEADER_SIZE];
    buffer->size = 0;
    buffer->failed = false;
    filterd_bytes_append(buffer, blank, sizeof blank);
}

void journal_block_finish(filterd_bytes *buffer, journal_block_kind kind, int64_t time)
{
    if (buffer->failed)
        return;
    journal_block block = {.kind = kind,
                           .time = time,
                           .size = buffer->size - JOURNAL_HEADER_SIZE,
                           .payload = buffer->data + JOURNAL_HEADER_SIZE};
    journal_block_write_header(&block, buffer->data);
}

bool journal_block_open(const void *data, size_t size, journal_block_kind kind, journal_block *out,
                        filterd_error *error)
{
    if (size < JOURNAL_HEADER_SIZE)
        return filterd_fail(error, 0, "it ends inside a block's header");
    if (!journal_block_read_header(data, 0, out, error))
        return false;
    if (out->kind != kind)
        return filterd_fail(error, 0, "it holds a block of another kind");
    if (out->size != size - JOURNAL_HEADER_SIZE)
        return filterd_fail(error, 0, "it is not as long as its header says");
    out->payload = (const uint8_t *)data + JOURNAL_HEADER_SIZE;
    return journal_block_check_payload(out, error);
}
