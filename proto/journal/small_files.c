#include "proto/journal/small_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "proto/journal/codec.h"
#include "proto/text/file.h"

#define MODEL_SUFFIX ".model"

journal_path journal_model_path(const char *dir, const char *hash)
{
    return journal_path_of("%s/models/%s" MODEL_SUFFIX, dir, hash);
}

static bool write_whole(const char *path, const filterd_bytes *content, filterd_error *error)
{
    if (content->failed)
        return filterd_fail(error, 0, "cannot write %s: out of memory", path);
    journal_path draft = journal_draft_path(path);
    int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640);
    if (fd < 0)
        return journal_io_failed(error, "create", draft.text);
    bool ok = journal_write_at(fd, content->data, content->size, 0)
                  ? journal_publish(fd, path, error)
                  : journal_io_failed(error, "write", draft.text);
    close(fd);
    if (!ok)
        unlink(draft.text);
    return ok;
}

static journal_status read_block_file(const char *path, journal_block_kind kind,
                                      filterd_bytes *content, journal_block *out,
                                      filterd_error *error)
{
    /* No limit of its own: a model's files have theirs. */
    if (!filterd_file_read(path, SSIZE_MAX, content, error))
        return errno == ENOENT ? JOURNAL_DAMAGED : JOURNAL_FAILED;
    if (journal_block_open(content->data, content->size, kind, out, error))
        return JOURNAL_OK;
    if (content->size >= JOURNAL_HEADER_SIZE && journal_block_is_newer(content->data, 0)) {
        filterd_error_set(error, 0, "cannot read %s: %s", path, error->message);
        return JOURNAL_FAILED;
    }
    filterd_error_set(error, 0, "%s is damaged: %s", path, error->message);
    return JOURNAL_DAMAGED;
}

bool journal_model_write(const char *dir, const filterd_source *source, const char *hash,
                         filterd_error *error)
{
    journal_path path = journal_model_path(dir, hash);
    filterd_source stored;
    filterd_error ignored;
    if (journal_model_read(dir, hash, &stored, &ignored) == JOURNAL_OK) {
        filterd_source_free(&stored);
        return journal_sync_parent(path.text, error);
    }
    filterd_bytes content = {0};
    journal_block_begin(&content);
    if (source)
        journal_encode_model(source, hash, &content);
    journal_block_finish(&content, JOURNAL_BLOCK_MODEL, journal_clock());
    bool ok = write_whole(path.text, &content, error);
    filterd_bytes_free(&content);
    return ok;
}

static bool decode_model(const journal_block *block, const char *hash, filterd_source *out)
{
    char stored[FILTERD_HASH_SIZE];
    if (!journal_decode_model(block, stored, out))
        return false;
    if (!strcmp(stored, hash))
        return true;
    filterd_source_free(out);
    return false;
}

journal_status journal_model_read(const char *dir, const char *hash, filterd_source *out,
                                  filterd_error *error)
{
    journal_path path = journal_model_path(dir, hash);
    filterd_bytes content = {0};
    journal_block block;
    journal_status status =
        read_block_file(path.text, JOURNAL_BLOCK_MODEL, &content, &block, error);
    if (status == JOURNAL_OK && block.size == 0) {
        filterd_error_set(
            error, 0, "the model %s was lost to damage, and the streams that ran under it are lost",
            hash);
        status = JOURNAL_END;
    } else if (status == JOURNAL_OK && !decode_model(&block, hash, out)) {
        filterd_error_set(error, 0, "%s is damaged: it does not hold that model", path.text);
        status = JOURNAL_DAMAGED;
    }
    filterd_bytes_free(&content);
    return status;
}

void journal_each_model(const char *dir, void (*visit)(void *context, const char *hash),
                        void *context)
{
    journal_path path = journal_path_of("%s/models", dir);
    DIR *folder = opendir(path.text);
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        char hash[FILTERD_HASH_SIZE] = {0};
        memcpy(hash, file->d_name, strnlen(file->d_name, sizeof hash - 1));
        if (stream_is_hash(hash) && !strcmp(file->d_name + sizeof hash - 1, MODEL_SUFFIX))
            visit(context, hash);
    }
    closedir(folder);
}

void journal_versions_add(filterd_bytes *list, const char *name, const char *hash)
{
    filterd_bytes_append(list, name, strlen(name) + 1);
    filterd_bytes_append(list, hash, FILTERD_HASH_SIZE);
}

const char *journal_versions_find(const filterd_bytes *list, const char *name)
{
    for (bytes_reader in = {list->data, list->size, false}; in.size && !in.failed;) {
        const char *listed = codec_take_text(&in);
        const char *hash = (const char *)bytes_take(&in, FILTERD_HASH_SIZE);
        if (!in.failed && !strcmp(listed, name) && stream_is_hash(hash))
            return hash;
    }
    return NULL;
}

journal_status journal_versions_read(const char *dir, filterd_bytes *list, filterd_error *error)
{
    journal_path path = journal_path_of("%s/versions", dir);
    if (access(path.text, F_OK) != 0 && errno == ENOENT)
        return JOURNAL_OK;
    filterd_bytes content = {0};
    journal_block block;
    journal_status status =
        read_block_file(path.text, JOURNAL_BLOCK_VERSIONS, &content, &block, error);
    if (status == JOURNAL_OK)
        filterd_bytes_append(list, block.payload, block.size);
    filterd_bytes_free(&content);
    return status;
}

bool journal_versions_write(const char *dir, const filterd_bytes *list, filterd_error *error)
{
    journal_path path = journal_path_of("%s/versions", dir);
    filterd_bytes content = {0};
    journal_block_begin(&content);
    filterd_bytes_append(&content, list->data, list->size);
    journal_block_finish(&content, JOURNAL_BLOCK_VERSIONS, journal_clock());
    bool ok = write_whole(path.text, &content, error);
    filterd_bytes_free(&content);
    return ok;
}

journal_status journal_synced_read(const char *dir, uint64_t *position, filterd_error *error)
{
    journal_path path = journal_path_of("%s/synced", dir);
    *position = 0;
    if (access(path.text, F_OK) != 0 && errno == ENOENT)
        return JOURNAL_OK;
    journal_status status = JOURNAL_DAMAGED;
    /* A second try, since a read can catch a running daemon in the middle of its write. */
    for (int attempt = 0; status == JOURNAL_DAMAGED && attempt < 2; attempt++) {
        filterd_bytes content = {0};
        journal_block block;
        status = read_block_file(path.text, JOURNAL_BLOCK_SYNCED, &content, &block, error);
        if (status == JOURNAL_OK)
            *position = bytes_read_u64(&(bytes_reader){block.payload, block.size, false});
        filterd_bytes_free(&content);
    }
    return status;
}

bool journal_synced_write(const char *dir, uint64_t position, bool durable, filterd_error *error)
{
    journal_path path = journal_path_of("%s/synced", dir);
    filterd_bytes content = {0};
    journal_block_begin(&content);
    filterd_bytes_u64(&content, position);
    journal_block_finish(&content, JOURNAL_BLOCK_SYNCED, journal_clock());
    int fd = open(path.text, O_WRONLY | O_CLOEXEC);
    bool ok;
    if (fd < 0) {
        ok = write_whole(path.text, &content, error);
    } else {
        ok = (!content.failed && journal_write_at(fd, content.data, content.size, 0) &&
              (!durable || fdatasync(fd) == 0)) ||
             journal_io_failed(error, "write", path.text);
        close(fd);
    }
    filterd_bytes_free(&content);
    return ok;
}
