/* The last few hundred estimates of some streams, so that a chart is full when it is opened. The
 * first streams to tick get a trail, and later those that someone looks at. It is not saved. */
#pragma once

#include "core/model/model.h"

#define TRAIL_STREAMS 100 /* few enough to cost little beside thousands of busy ones */

typedef struct trail trail;

/* Starts as {0}, which keeps no trails. */
typedef struct {
    size_t spare; /* how many more streams may have one */
    trail *all;   /* the one looked at longest ago first */
} trails;

/* Gives *slot a trail, if need be from the stream looked at longest ago, whose slot becomes NULL.
 * The slot must stay where it is. */
void trails_want(trails *set, trail **slot);

/* The slot may be empty. */
void trails_drop(trails *set, trail **slot);

/* A model that lays out its estimates otherwise, or starts the stream again, empties the trail. */
void trail_add(trail *self, const filterd_model *model, const filterd_estimate *estimate);

size_t trail_count(const trail *self);

/* Estimate i from the oldest, with the hash that it had in `info`. Valid until the next add. */
void trail_get(const trail *self, size_t i, filterd_model_info *info, filterd_estimate *out);
