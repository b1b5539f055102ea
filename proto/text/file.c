#include "proto/text/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_CHUNK 65536

/* 0, or an errno. */
static int read_all(int fd, size_t limit, filterd_bytes *out)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
    while ((size_t)status.st_size <= limit && out->size <= limit) {
        uint8_t *end = filterd_bytes_reserve(out, READ_CHUNK);
        if (!end)
            return ENOMEM;
        ssize_t count = read(fd, end, READ_CHUNK);
        if (count < 0)
            return errno;
        if (count == 0) {
            *end = 0;
            return 0;
        }
        out->size += (size_t)count;
    }
    return EFBIG;
}

bool filterd_file_read(const char *path, size_t limit, filterd_bytes *out, filterd_error *error)
{
    /* Without O_NONBLOCK, a FIFO of that name would hang the open. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int cause = fd < 0 ? errno : read_all(fd, limit, out);
    if (fd >= 0)
        close(fd);
    if (!cause)
        return true;
    filterd_bytes_free(out);
    *out = (filterd_bytes){0};
    if (cause == EFBIG)
        filterd_error_set(error, 0, "%s: larger than the limit of %zu bytes", path, limit);
    else
        filterd_error_set(error, 0, "%s: %s", path,
                          cause == EINVAL ? "not a regular file" : strerror(cause));
    errno = cause;
    return false;
}

/* Closes the file. 0, or an errno. */
static int write_all(FILE *file, const void *data, size_t size, bool sync)
{
    if (!file)
        return errno;
    bool written = (!size || fwrite(data, 1, size, file) == size) && fflush(file) == 0 &&
                   (!sync || fsync(fileno(file)) == 0);
    int cause = written ? 0 : errno;
    return fclose(file) == 0 || cause ? cause : errno;
}

static int replace(const char *path, const struct stat *old, const void *data, size_t size)
{
    char temporary[PATH_MAX + 32];
    snprintf(temporary, sizeof temporary, "%s.%d.tmp", path, (int)gettid());
    unlink(temporary); /* left by a crash */
    FILE *file = fopen(temporary, "wxe");
    if (file && old)
        fchmod(fileno(file), old->st_mode & ALLPERMS);
    int cause = write_all(file, data, size, true);
    if (!cause && rename(temporary, path) != 0)
        cause = errno;
    if (cause)
        unlink(temporary);
    return cause;
}

bool filterd_file_write(const char *path, const void *data, size_t size, filterd_error *error)
{
    struct stat old;
    char target[PATH_MAX];
    int cause;
    if (stat(path, &old) != 0)
        cause = replace(path, NULL, data, size);
    else if (!S_ISREG(old.st_mode)) /* a device or a pipe must stay what it is */
        cause = write_all(fopen(path, "we"), data, size, false);
    else
        cause = realpath(path, target) ? replace(target, &old, data, size) : errno;
    return !cause || filterd_fail(error, 0, "cannot write %s: %s", path, strerror(cause));
}
