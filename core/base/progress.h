/* How far the process's long task has got. The work leaves a line of text here whenever a watcher
 * has asked for one, so core neither prints nor reads a clock. Unwatched, it costs one load. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define PROGRESS_SIZE 128

/* As printf, on any thread. The arguments are evaluated only when a line is wanted. */
#define PROGRESS(...)                                                                              \
    (atomic_load_explicit(&progress_wanted, memory_order_relaxed) ? progress_write(__VA_ARGS__)    \
                                                                  : (void)0)

static inline int progress_percent(uint64_t done, uint64_t total)
{
    return done < total ? (int)(100 * (double)done / (double)total) : 100;
}

/* For the watcher: copies the line if there is a new one, and asks for the next. */
bool progress_take(char text[PROGRESS_SIZE]);

extern atomic_bool progress_wanted;
void progress_write(const char *format, ...) __attribute__((format(printf, 1, 2)));
