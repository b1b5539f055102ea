/* A small data directory, written beside streams that run live through the engine. */
#pragma once

#include "proto/journal/checkpoint.h"

#define SAMPLE_BLOCKS 6
#define SAMPLE_TICKS 4 /* in each block */

typedef struct {
    char dir[64];
    uint64_t ends[SAMPLE_BLOCKS + 1];        /* the position after so many blocks */
    filterd_bytes states[SAMPLE_BLOCKS + 1]; /* the live streams then, saved in turn */
    char hash[FILTERD_HASH_SIZE];            /* of the first model */
} sample;

/* Two streams, with ids, a reset and a model switch, in one segment that is marked as synced. The
 * checkpoint, if any, begins after block 2 and saves one stream there and the other after block 4.
 */
sample sample_write(bool with_checkpoint);
void sample_remove(sample *self);
