#include "core/base/progress.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

atomic_bool progress_wanted;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char line[PROGRESS_SIZE];

void progress_write(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&lock);
    vsnprintf(line, sizeof line, format, arguments);
    progress_wanted = false;
    pthread_mutex_unlock(&lock);
    va_end(arguments);
}

bool progress_take(char text[PROGRESS_SIZE])
{
    pthread_mutex_lock(&lock);
    bool fresh = *line;
    if (fresh)
        memcpy(text, line, sizeof line);
    *line = 0;
    progress_wanted = true;
    pthread_mutex_unlock(&lock);
    return fresh;
}
