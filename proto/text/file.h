/* Whole files in and out. Errors name the path. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

/* Fills out, which starts as {0}, with a regular file of at most `limit` bytes. Its data is then
 * never NULL, and a NUL follows it. On failure nothing is left to free, and errno is ENOENT only if
 * there is no such file. */
bool filterd_file_read(const char *path, size_t limit, filterd_bytes *out, filterd_error *error);

/* Replaces the file in one step and syncs it, so that a reader or a crash sees the old bytes or the
 * new. An existing file keeps its permissions, and a symbolic link its target. */
bool filterd_file_write(const char *path, const void *data, size_t size, filterd_error *error);
