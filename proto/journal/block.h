/* The checksummed frame around everything that a data directory holds.
 *
 *     0  "FJ"   2  format   3  kind   4  checksum of the header, u32
 *     8  size of the payload, u64   16  time, i64   24  checksum of the payload, u64
 *
 * The header has a checksum of its own, so that a damaged size never looks like a cut-off file.
 * That checksum is seeded with the block's position, so that a block is valid in one place only. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

/* All read the same. Format 1 lacks the records that undo, and 2 those of alarms and of the clock.
 */
#define JOURNAL_FORMAT 3
#define JOURNAL_FORMAT_WITH_ALARMS 3
#define JOURNAL_HEADER_SIZE 32

/* These numbers are stored. */
typedef enum {
    JOURNAL_BLOCK_RECORDS = 1,
    JOURNAL_BLOCK_GAP, /* stands for lost blocks; its payload is skipped and need not exist */
    JOURNAL_BLOCK_MODEL,
    JOURNAL_BLOCK_CHECKPOINT,
    JOURNAL_BLOCK_SYNCED,
    JOURNAL_BLOCK_INDEX,
    JOURNAL_BLOCK_VERSIONS,
} journal_block_kind;

typedef struct {
    journal_block_kind kind;
    uint64_t position; /* of the header in the journal; 0 for a block outside one */
    int64_t time;      /* of writing, in nanoseconds since 1970 */
    uint64_t size, checksum;
    const uint8_t *payload; /* borrowed */
    uint8_t format;         /* as read */
} journal_block;

/* Fills in the header from all but the block's checksum and format. */
void journal_block_write_header(const journal_block *block, uint8_t header[JOURNAL_HEADER_SIZE]);

/* Fills in all but the payload. */
bool journal_block_read_header(const uint8_t header[JOURNAL_HEADER_SIZE], uint64_t position,
                               journal_block *out, filterd_error *error);

/* Whether a header that cannot be read is whole, but was written by a later release. */
bool journal_block_is_newer(const uint8_t header[JOURNAL_HEADER_SIZE], uint64_t position);

bool journal_block_check_payload(const journal_block *block, filterd_error *error);

/* The position after the block. */
static inline uint64_t journal_block_end(const journal_block *block)
{
    return block->position + JOURNAL_HEADER_SIZE + block->size;
}

/* For a block that stands alone, as a file or a message. Begin empties the buffer and leaves room
 * for the header, the caller appends the payload, and finish writes the header. */
void journal_block_begin(filterd_bytes *buffer);
void journal_block_finish(filterd_bytes *buffer, journal_block_kind kind, int64_t time);

/* Checks that the bytes are exactly one such block, of that kind. */
bool journal_block_open(const void *data, size_t size, journal_block_kind kind, journal_block *out,
                        filterd_error *error);
