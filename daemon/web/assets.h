/* The dashboard's files, which embed.py compiles in. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *path, *type;
    const unsigned char *data;
    size_t size;
} asset;

/* Ends with a NULL path. */
extern const asset assets[];
