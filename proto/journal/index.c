#include "proto/journal/index.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "proto/journal/checksum.h"
#include "proto/journal/split.h"

/* A part is kept if it is at most this fraction of its run. Passing over the other records of a
 * larger one costs less than filtering its own, so a few fast streams take no more disk. */
#define LARGEST_PART 8

#define DISK_BLOCK 4096 /* a file is padded to a multiple */

/* The list's payload is a stored_run, and a stored_part for each part that has records. */
typedef struct {
    uint64_t end, segment, last; /* positions; the third is that of the run's last block */
    uint8_t last_header[JOURNAL_HEADER_SIZE]; /* which ties the file to this very journal */
} stored_run;

typedef struct {
    uint32_t number, size; /* the size is 0 if it is left out */
    uint64_t checksum;
    journal_extent extent;
} stored_part;

_Static_assert(sizeof(stored_run) == 56 && sizeof(stored_part) == 40, "stored without padding");

typedef struct {
    uint8_t header[JOURNAL_HEADER_SIZE];
    stored_run run;
    stored_part parts[SPLIT_PARTS];
} stored_list;

/* Reading */

typedef struct {
    int fd;
    stored_list list;
    size_t count;
    journal_block last;
} index_file;

static size_t list_size(size_t count)
{
    return offsetof(stored_list, parts) + count * sizeof(stored_part);
}

static bool read_last_header(const char *dir, const stored_run *run,
                             uint8_t header[JOURNAL_HEADER_SIZE])
{
    journal_path path = journal_series_path(dir, JOURNAL_SEGMENTS, run->segment);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t count = journal_read_at(fd, header, JOURNAL_HEADER_SIZE, run->last - run->segment);
    close(fd);
    return count == JOURNAL_HEADER_SIZE;
}

static bool read_list(index_file *file, const char *dir, uint64_t position)
{
    stored_list *list = &file->list;
    journal_block block;
    ssize_t size = journal_read_at(file->fd, list, sizeof *list, 0);
    if (size < (ssize_t)list_size(0) ||
        !journal_block_read_header(list->header, position, &block, NULL) ||
        block.kind != JOURNAL_BLOCK_INDEX || block.size < sizeof list->run ||
        block.size > (size_t)size - sizeof list->header)
        return false;
    block.payload = (const uint8_t *)list + sizeof list->header;
    file->count = (block.size - sizeof list->run) / sizeof(stored_part);
    uint8_t header[JOURNAL_HEADER_SIZE];
    return journal_block_check_payload(&block, NULL) && list->run.end > position &&
           read_last_header(dir, &list->run, header) &&
           !memcmp(header, list->run.last_header, sizeof header) &&
           journal_block_read_header(header, list->run.last, &file->last, NULL);
}

static bool open_file(index_file *file, const char *dir, uint64_t position)
{
    journal_path path = journal_series_path(dir, JOURNAL_INDEXES, position);
    file->fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (file->fd < 0)
        return false;
    if (read_list(file, dir, position))
        return true;
    close(file->fd);
    return false;
}

static bool read_part(const index_file *file, size_t index, filterd_bytes *buffer)
{
    const stored_part *part = &file->list.parts[index];
    uint64_t offset = list_size(file->count);
    for (size_t i = 0; i < index; i++)
        offset += file->list.parts[i].size;
    uint8_t *room = filterd_bytes_reserve(buffer, part->size);
    return room && journal_read_at(file->fd, room, part->size, offset) == (ssize_t)part->size &&
           XXH3_64bits(room, part->size) == part->checksum;
}

bool journal_index_read(const char *dir, uint64_t position, const char *stream,
                        filterd_bytes *buffer, journal_index_part *out)
{
    index_file file;
    if (!open_file(&file, dir, position))
        return false;
    *out = (journal_index_part){.end = file.list.run.end,
                                .extent = JOURNAL_NO_EXTENT,
                                .records = {.kind = JOURNAL_BLOCK_RECORDS,
                                            .position = position,
                                            .time = file.last.time,
                                            .format = file.last.format}};
    size_t number = stream ? split_part_of(stream) : SPLIT_ALARMS, index = 0;
    while (index < file.count && file.list.parts[index].number != number)
        index++;
    bool ok = index == file.count || read_part(&file, index, buffer);
    close(file.fd);
    if (index < file.count) {
        out->extent = file.list.parts[index].extent;
        out->records.size = file.list.parts[index].size;
        out->records.payload = buffer->data;
        out->left_out = !out->records.size;
    }
    return ok;
}

/* Writing */

struct journal_indexer {
    split *parts; /* made when first needed */
    filterd_bytes buffer;
};

journal_indexer *journal_indexer_new(void)
{
    return memory_new(1, sizeof(journal_indexer));
}

void journal_indexer_free(journal_indexer *self)
{
    if (!self)
        return;
    split_free(self->parts);
    filterd_bytes_free(&self->buffer);
    free(self);
}

static bool pass_sound_file(journal_indexer *self, const char *dir, uint64_t *position)
{
    index_file file;
    if (!open_file(&file, dir, *position))
        return false;
    bool sound = true;
    for (size_t i = 0; sound && i < file.count; i++)
        sound = read_part(&file, i, &self->buffer);
    close(file.fd);
    *position = sound ? file.list.run.end : *position;
    return sound;
}

/* Returns the size of the file. */
static size_t list_parts(const split *parts, uint64_t position, stored_list *list, size_t *count)
{
    size_t total = 0;
    *count = 0;
    for (uint32_t number = 0; number < SPLIT_PARTS; number++) {
        journal_extent extent;
        bytes_reader bytes = split_part(parts, number, &extent);
        uint32_t size = bytes.size <= (list->run.end - position) / LARGEST_PART ? bytes.size : 0;
        if (extent.earliest <= extent.latest)
            list->parts[(*count)++] = (stored_part){number, size, 0, extent};
        total += size;
    }
    return memory_round_up(list_size(*count) + total, DISK_BLOCK);
}

/* Its bytes lie in the buffer, aligned for the disk. NULL if memory runs out. */
static const uint8_t *encode_file(journal_indexer *self, uint64_t position, const stored_run *run,
                                  size_t *size)
{
    stored_list list = {.run = *run};
    size_t count;
    *size = list_parts(self->parts, position, &list, &count);
    uint8_t *file = filterd_bytes_reserve(&self->buffer, *size + DISK_BLOCK);
    if (!file)
        return NULL;
    file += -(uintptr_t)file % DISK_BLOCK;
    uint8_t *at = file + list_size(count);
    for (stored_part *part = list.parts; part < list.parts + count; at += part++->size) {
        journal_extent extent;
        if (part->size)
            memcpy(at, split_part(self->parts, part->number, &extent).data, part->size);
        part->checksum = XXH3_64bits(at, part->size);
    }
    memset(at, 0, (size_t)(file + *size - at));
    journal_block block = {.kind = JOURNAL_BLOCK_INDEX,
                           .position = position,
                           .time = journal_clock(),
                           .size = list_size(count) - sizeof list.header,
                           .payload = (const uint8_t *)&list + sizeof list.header};
    journal_block_write_header(&block, list.header);
    return memcpy(file, &list, list_size(count));
}

static bool write_file(journal_indexer *self, const char *dir, uint64_t position,
                       const stored_run *run, filterd_error *error)
{
    size_t size;
    const uint8_t *file = encode_file(self, position, run, &size);
    if (!file)
        return filterd_fail(error, 0, "out of memory");
    journal_path path = journal_series_path(dir, JOURNAL_INDEXES, position),
                 draft = journal_draft_path(path.text),
                 folder = journal_series_folder(dir, JOURNAL_INDEXES);
    mkdir(folder.text, 0750); /* it may be deleted at any time */
    int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640);
    if (fd < 0)
        return journal_io_failed(error, "create", draft.text);
    /* Little of it is ever read, and filling the page cache costs more than all the rest. */
    fcntl(fd, F_SETFL, O_DIRECT);
    bool ok = (journal_write_at(fd, file, size, 0) && rename(draft.text, path.text) == 0) ||
              journal_io_failed(error, "write", path.text);
    close(fd);
    if (!ok)
        unlink(draft.text);
    return ok;
}

/* Splits blocks until the run ends. If it has none, the reader is left past what is in the way. */
static bool read_run(split *parts, journal_reader *reader, stored_run *run, filterd_error *error)
{
    uint64_t begin = reader->position;
    while (reader->position < reader->synced && reader->position - begin < JOURNAL_INDEX_RUN) {
        journal_block block;
        journal_status status = journal_reader_next(reader, &block, error);
        if (status == JOURNAL_FAILED)
            return false;
        if (status != JOURNAL_OK)
            journal_reader_pass_damage(reader);
        if (status != JOURNAL_OK || block.kind == JOURNAL_BLOCK_GAP ||
            (run->end && reader->segment != run->segment))
            break;
        if (!split_add(parts, &block, error))
            return false;
        *run = (stored_run){reader->position, reader->segment, block.position, {0}};
    }
    return true;
}

bool journal_indexer_advance(journal_indexer *self, const char *dir, uint64_t *position,
                             uint64_t limit, filterd_error *error)
{
    if (pass_sound_file(self, dir, position))
        return true;
    self->parts = split_begin(self->parts);
    journal_reader reader = journal_reader_open(dir, *position, limit);
    stored_run run = {0};
    bool ok = read_run(self->parts, &reader, &run, error);
    /* Retention may have deleted the segment by now. */
    if (ok && run.end && read_last_header(dir, &run, run.last_header))
        ok = write_file(self, dir, *position, &run, error);
    if (ok)
        *position = run.end ? run.end : reader.position;
    journal_reader_close(&reader);
    return ok;
}
