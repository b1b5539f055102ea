#include "clients/filterctl/files/progress.h"

#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define TERMINAL_MS 200
#define LOG_MS 10000

static bool terminal;
static atomic_llong shown_at;

static long long milliseconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void show(void *context, const char *text)
{
    (void)context;
    long long now = milliseconds_now(), before = shown_at;
    if (now - before >= (terminal ? TERMINAL_MS : LOG_MS) &&
        atomic_compare_exchange_strong(&shown_at, &before, now))
        fprintf(stderr, "%s%s", text, terminal ? "\033[K\r" : "\n");
}

fit_progress progress_start(void)
{
    terminal = isatty(STDERR_FILENO);
    shown_at = milliseconds_now();
    return (fit_progress){.report = show};
}

void progress_end(void)
{
    if (terminal)
        fputs("\033[K", stderr);
}
