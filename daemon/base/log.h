/* One line a message on standard error, with journald's priority prefix when it is listening.
 * Control characters are escaped. Any thread may log. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    LOG_LEVEL_ERROR = 3, /* syslog's numbers */
    LOG_LEVEL_WARNING = 4,
    LOG_LEVEL_INFO = 6,
    LOG_LEVEL_DEBUG = 7
} log_level;

typedef struct {
    unsigned lines; /* in ten seconds; 0 for a few */
    int64_t since;
    unsigned written, skipped;
} log_budget;

/* The level is error, warning, info or debug; false for any other. */
bool log_open(const char *level);

/* The budget may be NULL. */
void log_write(log_budget *budget, log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Whether the budget would let a line through now, so that its arguments are worth making. */
bool log_has_room(const log_budget *budget);

#define log_error(...) log_write(NULL, LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(NULL, LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(NULL, LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(NULL, LOG_LEVEL_DEBUG, __VA_ARGS__)

/* A warning that others can cause at will. Each place that calls this writes a few lines in ten
 * seconds, and its next line says how many it skipped. */
#define log_limited(...)                                                                           \
    do {                                                                                           \
        static log_budget budget_;                                                                 \
        log_write(&budget_, LOG_LEVEL_WARNING, __VA_ARGS__);                                       \
    } while (0)
