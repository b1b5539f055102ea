#include "clients/filterctl/status_line.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/base/progress.h"

#define DRAWS_A_SECOND 5
#define STALE_DRAWS (3 * DRAWS_A_SECOND) /* then the work has gone on to something else */

static struct {
    pthread_mutex_t lock;
    const char *command;
    int shown;    /* columns */
    bool midline; /* a message has been begun and not ended */
    bool ended;
} status = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* With spaces, which every terminal knows. */
static void clear(void)
{
    if (status.shown)
        dprintf(STDERR_FILENO, "\r%*s\r", status.shown, "");
    status.shown = 0;
}

static void end(void)
{
    pthread_mutex_lock(&status.lock);
    clear();
    status.ended = true;
    pthread_mutex_unlock(&status.lock);
}

static ssize_t write_all(int fd, const char *data, size_t size)
{
    size_t done = 0;
    for (ssize_t count = 1; done < size && count > 0; done += count > 0 ? (size_t)count : 0)
        count = TEMP_FAILURE_RETRY(write(fd, data + done, size - done));
    return (ssize_t)done;
}

static ssize_t write_message(void *cookie, const char *data, size_t size)
{
    (void)cookie;
    pthread_mutex_lock(&status.lock);
    clear();
    status.midline = size ? data[size - 1] != '\n' : status.midline;
    ssize_t done = write_all(STDERR_FILENO, data, size);
    pthread_mutex_unlock(&status.lock);
    return done;
}

static ssize_t write_output(void *cookie, const char *data, size_t size)
{
    (void)cookie;
    end();
    return write_all(STDOUT_FILENO, data, size);
}

static void draw(const char *text, unsigned seconds)
{
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    /* A job in the background leaves the line to the shell. */
    if (status.midline || (foreground > 0 && foreground != getpgrp())) {
        status.shown = 0;
        return;
    }
    char line[2 * PROGRESS_SIZE];
    snprintf(line, sizeof line, "%s, %u:%02u%s%s", status.command, seconds / 60, seconds % 60,
             *text ? ": " : "", text);
    /* A line that wraps could not be taken back. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int length = (int)strnlen(line, window.ws_col ? window.ws_col - 1U : sizeof line);
    dprintf(STDERR_FILENO, "\r%-*.*s", status.shown, length, line);
    status.shown = length;
}

static void *watch(void *unused)
{
    char text[PROGRESS_SIZE] = "";
    bool ended = false;
    for (unsigned turn = 0, age = 0; !ended; turn++) {
        age = progress_take(text) ? 0 : age + 1;
        pthread_mutex_lock(&status.lock);
        ended = status.ended;
        if (!ended && turn >= DRAWS_A_SECOND)
            draw(age < STALE_DRAWS ? text : "", turn / DRAWS_A_SECOND);
        pthread_mutex_unlock(&status.lock);
        nanosleep(&(struct timespec){.tv_nsec = 1000000000 / DRAWS_A_SECOND}, NULL);
    }
    return unused;
}

static FILE *open_through(cookie_write_function_t *writer)
{
    FILE *file = fopencookie(NULL, "w", (cookie_io_functions_t){.write = writer});
    if (!file)
        abort(); /* out of memory */
    return file;
}

void status_line_start(const char *command)
{
    struct stat output;
    if (!isatty(STDERR_FILENO) || fstat(STDOUT_FILENO, &output) != 0)
        return;
    status.command = command;
    stderr = open_through(write_message);
    setvbuf(stderr, NULL, _IONBF, 0);
    if (isatty(STDOUT_FILENO) || S_ISFIFO(output.st_mode) || S_ISSOCK(output.st_mode))
        stdout = open_through(write_output);
    pthread_t watcher;
    if (atexit(end) == 0 && pthread_create(&watcher, NULL, watch, NULL) == 0)
        pthread_detach(watcher);
}
