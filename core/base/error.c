#include "core/base/error.h"

#include <stdarg.h>
#include <stdio.h>

void filterd_error_set(filterd_error *error, int line, const char *format, ...)
{
    if (!error)
        return;
    filterd_error fresh = {.line = line};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *error = fresh;
}

void filterd_error_locate(filterd_error *error, const char *file)
{
    if (error && error->line > 0)
        filterd_error_set(error, error->line, "%s:%d: %s", file, error->line, error->message);
    else if (error)
        filterd_error_set(error, 0, "%s: %s", file, error->message);
}
