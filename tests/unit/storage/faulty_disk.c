/* A disk under a test's control, by LD_PRELOAD. In the folder that FAULTY_DISK names:
 *
 *     full, broken   while these files exist, writes fail with ENOSPC, and syncs with EIO
 *     stuck          while it exists, syncs wait
 *     log            gets a line for what each sync made durable, so that the test can throw the
 *                    rest away: "size INODE BYTES", "bytes INODE HEX" or "name INODE NAME" */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SMALL_FILE 64 /* may be overwritten in place, so its bytes are logged too */

static const char *control_path(char path[PATH_MAX], const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s", getenv("FAULTY_DISK"), name);
    return path;
}

static bool is_set(const char *name)
{
    char path[PATH_MAX];
    return access(control_path(path, name), F_OK) == 0;
}

static void describe(int fd, FILE *out)
{
    struct stat status;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (fstat(fd, &status) != 0)
        return;
    if (S_ISDIR(status.st_mode)) {
        DIR *folder = opendir(path);
        for (const struct dirent *file; folder && (file = readdir(folder));)
            fprintf(out, "name %lu %s\n", file->d_ino, file->d_name);
        if (folder)
            closedir(folder);
        return;
    }
    fprintf(out, "size %lu %ld\n", status.st_ino, status.st_size);
    FILE *content = status.st_size && status.st_size <= SMALL_FILE ? fopen(path, "rb") : NULL;
    if (!content)
        return;
    fprintf(out, "bytes %lu ", status.st_ino);
    for (int byte; (byte = fgetc(content)) != EOF;)
        fprintf(out, "%02x", byte);
    fprintf(out, "\n");
    fclose(content);
}

/* The log stands for the disk, so there is no need to wait for the real one. */
int fdatasync(int fildes)
{
    while (is_set("stuck"))
        usleep(1000);
    if (is_set("broken")) {
        errno = EIO;
        return -1;
    }
    char *text = NULL, path[PATH_MAX];
    size_t size = 0;
    FILE *lines = open_memstream(&text, &size);
    describe(fildes, lines);
    fclose(lines);
    usleep(200); /* a moment in which to be killed */
    int log = open(control_path(path, "log"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    bool ok = write(log, text, size) == (ssize_t)size;
    close(log);
    free(text);
    return ok ? 0 : -1;
}

int fsync(int fd)
{
    return fdatasync(fd);
}

/* A full disk takes a part of a write before it refuses. */
ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    if (!is_set("full"))
        return syscall(SYS_pwrite64, fd, buf, n, offset);
    if (n > SMALL_FILE)
        return syscall(SYS_pwrite64, fd, buf, n / 2, offset);
    errno = ENOSPC;
    return -1;
}
