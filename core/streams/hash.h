/* Hashing of names that senders choose. The seed is drawn at the process's start, so that they
 * cannot make names collide. */
#pragma once

#include <stddef.h>

unsigned hash_bytes(const void *key, size_t size);

/* uthash, with that hash. It does not exit when memory runs out: after a failed HASH_ADD, the
 * item's hh.tbl is NULL. */
#define HASH_FUNCTION(key, size, hash) ((hash) = hash_bytes(key, size))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>
