/* uthash, with a hash that senders cannot predict and no exit when memory runs out: after a
 * failed HASH_ADD, the item's hh.tbl is NULL. */
#pragma once

#include <stddef.h>

/* Draws the seed, unless it has been. Call it before any table is used. */
void table_seed(void);
unsigned table_hash(const void *key, size_t size);

#define HASH_FUNCTION(key, size, hash) ((hash) = table_hash(key, size))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>
