/* Why something failed, in words for the user. */
#pragma once

#include <stdbool.h>

typedef struct {
    int line; /* in the file being read, from 1; 0 if none */
    char message[768];
} filterd_error;

/* Fills in error, which may be NULL. The arguments may include its old message. */
void filterd_error_set(filterd_error *error, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same as a false expression, for `return filterd_fail(...)`. */
#define filterd_fail(...) (filterd_error_set(__VA_ARGS__), false)

/* Puts "file:line: " before the message, or "file: " where it has no line. */
void filterd_error_locate(filterd_error *error, const char *file);
