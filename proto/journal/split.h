/* Deals the records of some blocks into the parts of an index file, in memory. */
#pragma once

#include "proto/journal/index.h"

/* Few enough that the end of every part stays in the cache. These numbers are stored. */
#define SPLIT_ALARMS 32 /* the part after those of streams */
#define SPLIT_PARTS (SPLIT_ALARMS + 1)

typedef struct split split;

size_t split_part_of(const char *stream);

/* Empties it, or with NULL makes one. */
split *split_begin(split *self);
void split_free(split *self);

bool split_add(split *self, const journal_block *block, filterd_error *error);

/* The bytes are borrowed, and the extent's times may be wider than the part's own. Blocks that are
 * too old to have records of alarms leave that part no bytes, and the extent of all their ticks. */
bytes_reader split_part(const split *self, size_t number, journal_extent *extent);
