#include "proto/journal/reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/progress.h"

#define READ_AHEAD 65536   /* bytes: a slow feed's blocks are too small for a call each */
#define SEARCH_CHUNK 65536 /* bytes read at a time when looking for the next header */

/* What is at a position, before it is known whether that is the journal's tail. */
typedef enum {
    FOUND_BLOCK,
    FOUND_SHORT,
    FOUND_WRONG,
    FOUND_ERROR,
} finding;

journal_reader journal_reader_open(const char *dir, uint64_t position, uint64_t synced)
{
    return (journal_reader){.dir = dir, .position = position, .synced = synced, .fd = -1};
}

static void close_segment(journal_reader *reader)
{
    if (reader->fd >= 0)
        close(reader->fd);
    reader->fd = -1;
    reader->buffer.size = 0;
}

void journal_reader_close(journal_reader *reader)
{
    close_segment(reader);
    free(reader->segments.items);
    filterd_bytes_free(&reader->buffer);
}

/* How many segments start at or before the position. */
static size_t count_up_to(const journal_listing *segments, uint64_t position)
{
    size_t count = 0;
    while (count < segments->count && segments->items[count] <= position)
        count++;
    return count;
}

static finding failed_to(const journal_reader *reader, const char *verb, filterd_error *error)
{
    journal_path path = journal_series_path(reader->dir, JOURNAL_SEGMENTS, reader->segment);
    journal_io_failed(error, verb, path.text);
    return FOUND_ERROR;
}

/* Points *out at these bytes of the open segment, until the next call. */
static finding fetch(journal_reader *reader, uint64_t offset, uint64_t size, const uint8_t **out,
                     filterd_error *error)
{
    filterd_bytes *buffer = &reader->buffer;
    uint64_t skipped = offset - reader->buffered;
    size_t held = skipped < buffer->size ? buffer->size - skipped : 0;
    if (held < size) {
        struct stat status;
        if (fstat(reader->fd, &status) != 0)
            return failed_to(reader, "read", error);
        if (offset + size > (uint64_t)status.st_size)
            return FOUND_SHORT;
        if (held)
            memmove(buffer->data, buffer->data + skipped, held);
        reader->buffered = offset;
        buffer->size = held;
        size_t more = size - held + READ_AHEAD;
        uint8_t *room = filterd_bytes_reserve(buffer, more);
        ssize_t count = room ? journal_read_at(reader->fd, room, more, offset + held) : -1;
        if (count < 0)
            return failed_to(reader, "read", error);
        held = buffer->size += (size_t)count;
    }
    *out = buffer->data + (offset - reader->buffered);
    return held < size ? FOUND_SHORT : FOUND_BLOCK;
}

static finding read_payload(journal_reader *reader, uint64_t offset, journal_block *block,
                            filterd_error *error)
{
    finding found = fetch(reader, offset, block->size, &block->payload, error);
    return found != FOUND_BLOCK || journal_block_check_payload(block, error) ? found : FOUND_WRONG;
}

static finding read_block(journal_reader *reader, journal_block *out, filterd_error *error)
{
    const uint8_t *header = NULL;
    uint64_t offset = reader->position - reader->segment;
    finding found = fetch(reader, offset, JOURNAL_HEADER_SIZE, &header, error);
    if (found != FOUND_BLOCK)
        return found;
    if (!journal_block_read_header(header, reader->position, out, error)) {
        if (!journal_block_is_newer(header, reader->position))
            return FOUND_WRONG;
        filterd_error_set(error, 0, "cannot read the journal in %s: %s", reader->dir,
                          error->message);
        return FOUND_ERROR;
    }
    if (out->kind == JOURNAL_BLOCK_GAP)
        return FOUND_BLOCK;
    if (out->kind == JOURNAL_BLOCK_RECORDS)
        return read_payload(reader, offset + JOURNAL_HEADER_SIZE, out, error);
    filterd_error_set(error, 0, "a block is of a kind that no journal holds");
    return FOUND_WRONG;
}

/* Lists the segments before it reads: if a later one exists, then this one is complete. */
static finding look_afresh(journal_reader *reader, journal_block *out, filterd_error *error)
{
    close_segment(reader);
    if (!journal_list(reader->dir, JOURNAL_SEGMENTS, &reader->segments, error))
        return FOUND_ERROR;
    size_t before = count_up_to(&reader->segments, reader->position);
    if (!before)
        return FOUND_SHORT;
    reader->segment = reader->segments.items[before - 1];
    journal_path path = journal_series_path(reader->dir, JOURNAL_SEGMENTS, reader->segment);
    reader->fd = open(path.text, O_RDONLY | O_CLOEXEC);
    return reader->fd < 0 ? failed_to(reader, "open", error) : read_block(reader, out, error);
}

journal_status journal_reader_next(journal_reader *reader, journal_block *out, filterd_error *error)
{
    finding found = FOUND_SHORT;
    if (reader->fd >= 0 && reader->position >= reader->segment)
        found = read_block(reader, out, error);
    if (found != FOUND_BLOCK)
        found = look_afresh(reader, out, error);
    if (found == FOUND_BLOCK) {
        reader->position = journal_block_end(out);
        PROGRESS("the journal, at cursor %" PRIu64, reader->position);
        return JOURNAL_OK;
    }
    if (found == FOUND_ERROR)
        return JOURNAL_FAILED;

    size_t before = count_up_to(&reader->segments, reader->position);
    if (before == reader->segments.count &&
        (found == FOUND_SHORT || reader->position >= reader->synced))
        return JOURNAL_END;
    if (found == FOUND_SHORT) {
        filterd_error_set(error, 0,
                          "%s/journal is damaged: positions %" PRIu64 " to %" PRIu64
                          " are missing, since a segment is gone or cut short",
                          reader->dir, reader->position, reader->segments.items[before]);
    } else {
        journal_path path = journal_series_path(reader->dir, JOURNAL_SEGMENTS, reader->segment);
        filterd_error_set(error, 0, "%s is damaged at byte %" PRIu64 ": %s", path.text,
                          reader->position - reader->segment, error->message);
    }
    return JOURNAL_DAMAGED;
}

/* The first position past `start` where a sound header stands, or else `limit`. */
static uint64_t next_header(const journal_reader *reader, uint64_t start, uint64_t limit)
{
    uint8_t chunk[SEARCH_CHUNK + JOURNAL_HEADER_SIZE - 1];
    for (uint64_t at = start + JOURNAL_HEADER_SIZE; reader->fd >= 0; at += SEARCH_CHUNK) {
        ssize_t count = journal_read_at(reader->fd, chunk, sizeof chunk, at - reader->segment);
        if (count < JOURNAL_HEADER_SIZE)
            break;
        journal_block block;
        for (size_t i = 0; i + JOURNAL_HEADER_SIZE <= (size_t)count; i++)
            if (chunk[i] == 'F' && journal_block_read_header(chunk + i, at + i, &block, NULL))
                return at + i;
    }
    return limit;
}

void journal_reader_pass_damage(journal_reader *reader)
{
    size_t before = count_up_to(&reader->segments, reader->position);
    uint64_t limit =
        before < reader->segments.count ? reader->segments.items[before] : reader->synced;
    reader->position = next_header(reader, reader->position, limit);
}

bool journal_reader_check_end(const journal_reader *reader, uint64_t cursor, filterd_error *error)
{
    if (reader->position < reader->synced)
        return filterd_fail(error, 0,
                            "%s/journal is cut short: it ends at position %" PRIu64
                            ", but was synced up to %" PRIu64,
                            reader->dir, reader->position, reader->synced);
    if (reader->position < cursor)
        return filterd_fail(error, 0,
                            "cursor %" PRIu64 " is past the journal's end, which is at %" PRIu64,
                            cursor, reader->position);
    return true;
}

/* Streams may go on without the lost ticks, so no replay may find them in the index either. */
static bool drop_indexes(const char *dir, uint64_t start, uint64_t end, filterd_error *error)
{
    journal_listing all = {0};
    journal_list(dir, JOURNAL_INDEXES, &all, NULL);
    size_t before = count_up_to(&all, start);
    bool ok = true;
    for (size_t i = before ? before - 1 : 0; ok && i < all.count && all.items[i] < end; i++) {
        journal_path path = journal_series_path(dir, JOURNAL_INDEXES, all.items[i]);
        ok = unlink(path.text) == 0 ? journal_sync_parent(path.text, error)
                                    : journal_io_failed(error, "delete", path.text);
    }
    free(all.items);
    return ok;
}

bool journal_write_gap(const char *dir, uint64_t start, uint64_t end, filterd_error *error)
{
    journal_listing segments = {0};
    if (!drop_indexes(dir, start, end, error) ||
        !journal_list(dir, JOURNAL_SEGMENTS, &segments, error))
        return false;
    size_t before = count_up_to(&segments, start);
    uint64_t segment = before ? segments.items[before - 1] : start;
    free(segments.items);
    struct stat status;
    journal_path path = journal_series_path(dir, JOURNAL_SEGMENTS, segment);
    if (stat(path.text, &status) == 0 && (uint64_t)status.st_size <= start - segment) {
        segment = start;
        path = journal_series_path(dir, JOURNAL_SEGMENTS, segment);
    }

    uint8_t header[JOURNAL_HEADER_SIZE];
    if (end < start + sizeof header)
        return filterd_fail(error, 0, "%s overlaps the segment after it", path.text);
    journal_block gap = {.kind = JOURNAL_BLOCK_GAP,
                         .position = start,
                         .time = journal_clock(),
                         .size = end - start - sizeof header};
    journal_block_write_header(&gap, header);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0640);
    if (fd < 0)
        return journal_io_failed(error, "open", path.text);
    bool ok = (journal_write_at(fd, header, sizeof header, start - segment) && !fdatasync(fd)) ||
              journal_io_failed(error, "write", path.text);
    close(fd);
    return ok && journal_sync_parent(path.text, error);
}
