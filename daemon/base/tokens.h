/* Who may read and who may write. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

typedef enum {
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_WRITE /* and read */
} access_level;

typedef struct tokens tokens;

/* Lines of `write TOKEN` or `read TOKEN`. */
tokens *tokens_load(const char *path, filterd_error *error);
void tokens_free(tokens *set);

/* What a token allows, in constant time. With a NULL set, everyone may write. */
access_level tokens_check(const tokens *set, const char *token, size_t size);
