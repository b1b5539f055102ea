#include "daemon/base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/clock.h"

#define BUDGET_LINES 5
#define BUDGET_PERIOD (10 * DURATION_SECOND)
#define MAX_MESSAGE 2048

static const char *const level_names[] = {
    [LOG_LEVEL_ERROR] = "error",
    [LOG_LEVEL_WARNING] = "warning",
    [LOG_LEVEL_INFO] = "info",
    [LOG_LEVEL_DEBUG] = "debug",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static log_level threshold = LOG_LEVEL_INFO;
static bool to_journal;

/* Children inherit JOURNAL_STREAM, so it counts only if it names this very descriptor. */
static bool journal_is_listening(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (!stream || fstat(STDERR_FILENO, &status))
        return false;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return !strcmp(stream, own);
}

bool log_open(const char *level)
{
    to_journal = journal_is_listening();
    for (log_level i = LOG_LEVEL_ERROR; i <= LOG_LEVEL_DEBUG; i++) {
        if (level_names[i] && !strcmp(level, level_names[i])) {
            threshold = i;
            return true;
        }
    }
    return false;
}

bool log_has_room(const log_budget *budget)
{
    return budget->written < (budget->lines ? budget->lines : BUDGET_LINES) ||
           clock_steady() - budget->since >= BUDGET_PERIOD;
}

static bool spend(log_budget *budget, unsigned *skipped)
{
    int64_t now = clock_steady();
    pthread_mutex_lock(&lock);
    if (now - budget->since >= BUDGET_PERIOD) {
        budget->since = now;
        budget->written = 0;
    }
    bool allowed = log_has_room(budget);
    budget->written += allowed;
    *skipped = budget->skipped;
    budget->skipped = allowed ? 0 : budget->skipped + 1;
    pthread_mutex_unlock(&lock);
    return allowed;
}

static size_t write_prefix(char *line, size_t size, log_level level)
{
    if (to_journal)
        return (size_t)snprintf(line, size, "<%d>", level);
    int64_t now = clock_wall();
    struct tm parts;
    gmtime_r(&(time_t){now / DURATION_SECOND}, &parts);
    size_t used = strftime(line, size, "%FT%T", &parts);
    return used + (size_t)snprintf(line + used, size - used,
                                   ".%03dZ %s: ", (int)(now / 1000000 % 1000), level_names[level]);
}

void log_write(log_budget *budget, log_level level, const char *format, ...)
{
    unsigned skipped = 0;
    if (level > threshold || (budget && !spend(budget, &skipped)))
        return;
    char message[MAX_MESSAGE], line[5 * MAX_MESSAGE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    size_t used = write_prefix(line, sizeof line, level);
    for (const unsigned char *at = (unsigned char *)message; *at; at++) {
        if (*at < ' ' || *at == 0x7f)
            used += (size_t)snprintf(line + used, sizeof line - used, "\\x%02x", *at);
        else
            line[used++] = (char)*at;
    }
    if (skipped)
        used += (size_t)snprintf(line + used, sizeof line - used, " (%u like it were not logged)",
                                 skipped);
    line[used++] = '\n';
    fwrite(line, 1, used, stderr);
}
