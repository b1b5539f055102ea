#include "proto/journal/checkpoint.h"

#include <fcntl.h>
#include <lmdb.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/base/memory.h"

/* The file is LMDB's pages, the summary block, and the size of the pages as a u64. */

#define CHUNK ((size_t)1 << 20)      /* read at a time for the checksum */
#define MAX_SUMMARY (64 << 20)       /* millions of models */
#define FIRST_MAP ((size_t)16 << 20) /* address space; it doubles as a draft grows */
#define OPEN_FLAGS (MDB_NOSUBDIR | MDB_NOLOCK)

struct journal_checkpoint {
    journal_path path;
    uint64_t begin;
    size_t map_size;
    MDB_env *env;
};

static bool lmdb_ok(int code, const char *verb, const char *path, filterd_error *error)
{
    return !code || filterd_fail(error, 0, "cannot %s %s: %s", verb, path, mdb_strerror(code));
}

journal_checkpoint *journal_checkpoint_begin(const char *dir, uint64_t begin, filterd_error *error)
{
    journal_checkpoint *draft = memory_new(1, sizeof *draft);
    draft->path = journal_series_path(dir, JOURNAL_CHECKPOINTS, begin);
    draft->begin = begin;
    draft->map_size = FIRST_MAP;
    journal_path file = journal_draft_path(draft->path.text);
    int code = mdb_env_create(&draft->env);
    if (!code)
        code = mdb_env_set_mapsize(draft->env, draft->map_size);
    if (!code)
        code = mdb_env_open(draft->env, file.text, OPEN_FLAGS | MDB_NOSYNC, 0640);
    if (lmdb_ok(code, "create", file.text, error))
        return draft;
    journal_checkpoint_discard(draft);
    return NULL;
}

void journal_checkpoint_discard(journal_checkpoint *draft)
{
    if (!draft)
        return;
    journal_path file = journal_draft_path(draft->path.text);
    mdb_env_close(draft->env);
    unlink(file.text);
    free(draft);
}

void journal_slice_add(filterd_bytes *slice, const named_stream *stream, uint64_t position,
                       int64_t now)
{
    filterd_bytes_u64(slice, strlen(stream->name));
    filterd_bytes_append(slice, stream->name, strlen(stream->name));
    filterd_bytes_u64(slice, 0);
    size_t start = slice->size;
    journal_encode_saved(stream, position, now, slice);
    uint64_t size = slice->size - start;
    if (!slice->failed)
        memcpy(slice->data + start - sizeof size, &size, sizeof size);
}

static MDB_val take_value(bytes_reader *in)
{
    size_t size = bytes_read_u64(in);
    return (MDB_val){size, (void *)bytes_take(in, size)};
}

/* A transaction for each slice, since LMDB keeps an open one's pages in memory. */
static int put_slice(journal_checkpoint *draft, const filterd_bytes *slice)
{
    MDB_txn *transaction;
    MDB_dbi table;
    int code = mdb_txn_begin(draft->env, NULL, 0, &transaction);
    if (code)
        return code;
    code = mdb_dbi_open(transaction, NULL, 0, &table);
    for (bytes_reader in = {slice->data, slice->size, false}; !code && in.size;) {
        MDB_val name = take_value(&in);
        MDB_val saved = take_value(&in);
        code = mdb_put(transaction, table, &name, &saved, 0);
    }
    if (!code)
        return mdb_txn_commit(transaction);
    mdb_txn_abort(transaction);
    return code;
}

bool journal_checkpoint_add(journal_checkpoint *draft, const filterd_bytes *slice,
                            filterd_error *error)
{
    if (slice->failed)
        return filterd_fail(error, 0, "cannot write %s: out of memory", draft->path.text);
    int code = put_slice(draft, slice);
    while (code == MDB_MAP_FULL) {
        draft->map_size *= 2;
        code = mdb_env_set_mapsize(draft->env, draft->map_size);
        if (!code)
            code = put_slice(draft, slice);
    }
    return lmdb_ok(code, "write", draft->path.text, error);
}

static bool checksum_pages(int fd, uint64_t size, uint64_t *checksum)
{
    uint8_t *chunk = memory_resize(NULL, size < CHUNK ? size + 1 : CHUNK, 1);
    bool ok = true;
    *checksum = 0;
    for (uint64_t done = 0; ok && done < size; done += CHUNK) {
        size_t count = size - done < CHUNK ? size - done : CHUNK;
        ok = journal_read_at(fd, chunk, count, done) == (ssize_t)count;
        if (ok)
            *checksum = XXH3_64bits_withSeed(chunk, count, *checksum);
    }
    free(chunk);
    return ok;
}

static bool append_summary(int fd, journal_summary *summary)
{
    struct stat status;
    uint64_t checksum;
    if (fstat(fd, &status) != 0 || !checksum_pages(fd, (uint64_t)status.st_size, &checksum))
        return false;
    uint64_t pages = (uint64_t)status.st_size;
    filterd_bytes tail = {0};
    journal_block_begin(&tail);
    filterd_bytes_u64(&tail, checksum);
    filterd_bytes_u64(&tail, summary->begin);
    filterd_bytes_u64(&tail, summary->end);
    filterd_bytes_u64(&tail, summary->streams);
    filterd_bytes_append(&tail, summary->models.data, summary->models.size);
    summary->time = journal_clock();
    journal_block_finish(&tail, JOURNAL_BLOCK_CHECKPOINT, summary->time);
    filterd_bytes_u64(&tail, pages);
    summary->file_size = pages + tail.size;
    bool ok = !tail.failed && !summary->models.failed &&
              journal_write_at(fd, tail.data, tail.size, pages);
    filterd_bytes_free(&tail);
    return ok;
}

bool journal_checkpoint_commit(journal_checkpoint *draft, journal_summary *summary,
                               filterd_error *error)
{
    MDB_stat table = {0};
    int fd = -1;
    mdb_env_stat(draft->env, &table);
    mdb_env_get_fd(draft->env, &fd);
    summary->begin = draft->begin;
    summary->streams = table.ms_entries;
    bool ok = append_summary(fd, summary) ? journal_publish(fd, draft->path.text, error)
                                          : journal_io_failed(error, "write", draft->path.text);
    journal_checkpoint_discard(draft);
    return ok;
}

static journal_status damaged(filterd_error *error, const char *cause)
{
    filterd_error_set(error, 0, "%s", cause);
    return JOURNAL_DAMAGED;
}

static journal_status parse_summary(const uint8_t *data, size_t size, uint64_t *checksum,
                                    journal_summary *out, filterd_error *error)
{
    journal_block block;
    if (!journal_block_open(data, size, JOURNAL_BLOCK_CHECKPOINT, &block, error))
        return journal_block_is_newer(data, 0) ? JOURNAL_FAILED : JOURNAL_DAMAGED;
    bytes_reader in = {block.payload, block.size, false};
    *checksum = bytes_read_u64(&in);
    out->begin = bytes_read_u64(&in);
    out->end = bytes_read_u64(&in);
    out->streams = bytes_read_u64(&in);
    out->time = block.time;
    filterd_bytes_append(&out->models, in.data, in.size);
    if (in.failed || out->models.failed || in.size % sizeof(journal_model_use))
        return damaged(error, "its summary is malformed");
    return JOURNAL_OK;
}

static journal_status unreadable(filterd_error *error)
{
    filterd_error_set(error, 0, "%m");
    return JOURNAL_FAILED;
}

static journal_status inspect(int fd, bool thorough, journal_summary *out, filterd_error *error)
{
    struct stat status;
    uint64_t pages, expected = 0, found;
    if (fstat(fd, &status) != 0)
        return unreadable(error);
    out->file_size = (uint64_t)status.st_size;
    if (out->file_size < JOURNAL_HEADER_SIZE + sizeof pages)
        return damaged(error, "it is cut short");
    uint64_t end = out->file_size - sizeof pages;
    if (journal_read_at(fd, &pages, sizeof pages, end) != sizeof pages)
        return unreadable(error);
    if (pages > end - JOURNAL_HEADER_SIZE || end - pages > MAX_SUMMARY)
        return damaged(error, "it does not end with a summary");

    size_t size = end - pages;
    uint8_t *tail = memory_resize(NULL, size, 1);
    journal_status result = journal_read_at(fd, tail, size, pages) == (ssize_t)size
                                ? parse_summary(tail, size, &expected, out, error)
                                : unreadable(error);
    free(tail);
    if (result != JOURNAL_OK || !thorough)
        return result;
    if (!checksum_pages(fd, pages, &found))
        return unreadable(error);
    return found == expected ? JOURNAL_OK : damaged(error, "its pages do not match their checksum");
}

journal_status journal_checkpoint_inspect(const char *dir, uint64_t begin, bool thorough,
                                          journal_summary *out, filterd_error *error)
{
    journal_path path = journal_series_path(dir, JOURNAL_CHECKPOINTS, begin);
    *out = (journal_summary){0};
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    journal_status status = fd < 0 ? unreadable(error) : inspect(fd, thorough, out, error);
    if (fd >= 0)
        close(fd);
    if (status == JOURNAL_OK && out->begin != begin)
        status = damaged(error, "it was written under another name");
    if (status == JOURNAL_DAMAGED)
        filterd_error_set(error, 0, "%s is damaged: %s", path.text, error->message);
    if (status == JOURNAL_FAILED)
        filterd_error_set(error, 0, "cannot read %s: %s", path.text, error->message);
    return status;
}

static bool restore_all(MDB_txn *transaction, const char *path, stream_replay *replay,
                        filterd_error *error)
{
    MDB_dbi table;
    MDB_cursor *cursor;
    int code = mdb_dbi_open(transaction, NULL, 0, &table);
    if (!code)
        code = mdb_cursor_open(transaction, table, &cursor);
    if (code)
        return lmdb_ok(code, "read", path, error);
    bool ok = true;
    for (MDB_val key, saved; ok && !(code = mdb_cursor_get(cursor, &key, &saved, MDB_NEXT));) {
        char name[JOURNAL_MAX_NAME + 1];
        size_t length = key.mv_size < JOURNAL_MAX_NAME ? key.mv_size : JOURNAL_MAX_NAME;
        *(char *)mempcpy(name, key.mv_data, length) = 0;
        if (!journal_decode_saved(name, (bytes_reader){saved.mv_data, saved.mv_size, false}, replay,
                                  error))
            ok =
                filterd_fail(error, 0, "cannot restore a stream from %s: %s", path, error->message);
    }
    mdb_cursor_close(cursor);
    return ok && (code == MDB_NOTFOUND || lmdb_ok(code, "read", path, error));
}

bool journal_checkpoint_restore(const char *dir, uint64_t begin, stream_replay *replay,
                                filterd_error *error)
{
    journal_path path = journal_series_path(dir, JOURNAL_CHECKPOINTS, begin);
    MDB_env *env = NULL;
    MDB_txn *transaction = NULL;
    int code = mdb_env_create(&env);
    if (!code)
        code = mdb_env_open(env, path.text, OPEN_FLAGS | MDB_RDONLY, 0);
    if (!code)
        code = mdb_txn_begin(env, NULL, MDB_RDONLY, &transaction);
    bool ok = lmdb_ok(code, "open", path.text, error) &&
              restore_all(transaction, path.text, replay, error);
    mdb_txn_abort(transaction);
    mdb_env_close(env);
    return ok;
}
