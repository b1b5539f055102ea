#include "proto/journal/directory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/base/duration.h"
#include "core/base/memory.h"

#define POSITION_DIGITS 20
#define DRAFT_SUFFIX ".draft"
#define LONGEST_OWN_PATH 128 /* of any file, counted from the data directory */

static const struct {
    const char *folder, *suffix;
} SERIES[] = {
    [JOURNAL_SEGMENTS] = {"journal", ".journal"},
    [JOURNAL_CHECKPOINTS] = {"checkpoints", ".mdb"},
    [JOURNAL_INDEXES] = {"index", ".index"},
};

journal_path journal_path_of(const char *format, ...)
{
    journal_path path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    return path;
}

journal_path journal_series_folder(const char *dir, journal_series series)
{
    return journal_path_of("%s/%s", dir, SERIES[series].folder);
}

journal_path journal_series_path(const char *dir, journal_series series, uint64_t position)
{
    return journal_path_of("%s/%s/%0*" PRIu64 "%s", dir, SERIES[series].folder, POSITION_DIGITS,
                           position, SERIES[series].suffix);
}

journal_path journal_draft_path(const char *path)
{
    return journal_path_of("%s" DRAFT_SUFFIX, path);
}

bool journal_io_failed(filterd_error *error, const char *verb, const char *path)
{
    return filterd_fail(error, 0, "cannot %s %s: %s", verb, path, strerror(errno));
}

static int by_position(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

bool journal_list(const char *dir, journal_series series, journal_listing *out,
                  filterd_error *error)
{
    journal_path path = journal_series_folder(dir, series);
    DIR *folder = opendir(path.text);
    out->count = 0;
    /* Archivers and version control drop empty folders. */
    if (!folder)
        return (errno == ENOENT && series != JOURNAL_SEGMENTS) ||
               journal_io_failed(error, "read", path.text);
    for (const struct dirent *file; (file = readdir(folder));) {
        if (strspn(file->d_name, "0123456789") != POSITION_DIGITS ||
            strcmp(file->d_name + POSITION_DIGITS, SERIES[series].suffix) != 0)
            continue;
        out->items = memory_resize(out->items, out->count + 1, sizeof *out->items);
        out->items[out->count++] = strtoull(file->d_name, NULL, 10);
    }
    closedir(folder);
    if (out->count)
        qsort(out->items, out->count, sizeof *out->items, by_position);
    return true;
}

bool journal_sync_parent(const char *path, filterd_error *error)
{
    journal_path copy = journal_path_of("%s", path);
    const char *parent = dirname(copy.text);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = (fd >= 0 && fsync(fd) == 0) || journal_io_failed(error, "sync", parent);
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool make_folder(const char *path, filterd_error *error)
{
    if (mkdir(path, 0750) == 0)
        return journal_sync_parent(path, error);
    return errno == EEXIST || journal_io_failed(error, "create", path);
}

static bool make_folder_and_parents(const char *dir, filterd_error *error)
{
    journal_path copy = journal_path_of("%s", dir);
    const char *parent = dirname(copy.text);
    if (access(parent, F_OK) != 0 && errno == ENOENT && !make_folder_and_parents(parent, error))
        return false;
    return make_folder(dir, error);
}

static bool prepare_folder(const char *dir, const char *name, filterd_error *error)
{
    journal_path path = journal_path_of("%s/%s", dir, name);
    if (!make_folder(path.text, error))
        return false;
    DIR *folder = opendir(path.text);
    if (!folder)
        return journal_io_failed(error, "read", path.text);
    for (const struct dirent *file; (file = readdir(folder));) {
        const char *suffix = strrchr(file->d_name, '.');
        if (suffix && !strcmp(suffix, DRAFT_SUFFIX))
            unlinkat(dirfd(folder), file->d_name, 0);
    }
    /* A killed process may have named a file without making that durable. */
    bool ok = fsync(dirfd(folder)) == 0 || journal_io_failed(error, "sync", path.text);
    closedir(folder);
    return ok;
}

static bool lock(int fd, const char *dir, filterd_error *error)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return journal_io_failed(error, "lock", dir);
    return filterd_fail(error, 0, "%s is in use by another filterd, which has locked it", dir);
}

int journal_directory_claim(const char *dir, filterd_error *error)
{
    if (strlen(dir) > PATH_MAX - LONGEST_OWN_PATH) {
        filterd_error_set(error, 0, "the data directory's path is too long");
        return -1;
    }
    if (!make_folder_and_parents(dir, error))
        return -1;
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        journal_io_failed(error, "open", dir);
        return -1;
    }
    if (lock(fd, dir, error) && prepare_folder(dir, SERIES[JOURNAL_SEGMENTS].folder, error) &&
        prepare_folder(dir, SERIES[JOURNAL_CHECKPOINTS].folder, error) &&
        prepare_folder(dir, "models", error)) {
        prepare_folder(dir, SERIES[JOURNAL_INDEXES].folder, NULL); /* all works without it */
        return fd;
    }
    close(fd);
    return -1;
}

ssize_t journal_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count = pread(fd, (uint8_t *)data + done, size - done, (off_t)(offset + done));
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return -1;
        done += count > 0 ? (size_t)count : 0;
    }
    return (ssize_t)done;
}

bool journal_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(fd, (const uint8_t *)data + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool journal_publish(int draft_fd, const char *path, filterd_error *error)
{
    journal_path draft = journal_draft_path(path);
    if (fdatasync(draft_fd) != 0)
        return journal_io_failed(error, "sync", draft.text);
    if (rename(draft.text, path) != 0)
        return journal_io_failed(error, "rename", draft.text);
    return journal_sync_parent(path, error);
}

static bool copy_file(const char *from, const char *to, filterd_error *error)
{
    int in = open(from, O_RDONLY | O_CLOEXEC);
    if (in < 0)
        return journal_io_failed(error, "open", from);
    int out = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    ssize_t count = out < 0 ? -1 : 1;
    while (count > 0)
        count = sendfile(out, in, NULL, INT_MAX);
    bool ok = (count == 0 && fdatasync(out) == 0) || journal_io_failed(error, "write", to);
    close(in);
    if (out >= 0)
        close(out);
    return ok;
}

bool journal_set_aside(const char *dir, const char *path, bool keep, filterd_error *error)
{
    journal_path folder = journal_path_of("%s/damaged", dir);
    const char *name = strrchr(path, '/') + 1;
    journal_path to = journal_path_of("%s/%s", folder.text, name);
    for (unsigned copy = 2; access(to.text, F_OK) == 0; copy++)
        to = journal_path_of("%s/%s.%u", folder.text, name, copy);
    if (!make_folder(folder.text, error))
        return false;
    if (keep)
        return copy_file(path, to.text, error) && journal_sync_parent(to.text, error);
    return rename(path, to.text) == 0 ? journal_sync_parent(path, error)
                                      : journal_io_failed(error, "move", path);
}

int64_t journal_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * DURATION_SECOND + now.tv_nsec;
}
