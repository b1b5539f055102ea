/* The last few hundred estimates of some streams, so that a chart is full when it is opened. They
 * are kept for the first streams to tick, and later for those that someone looks at. */
#pragma once

#include "core/model/model.h"

#define RECENT_STREAMS 100 /* few enough to cost little beside thousands of busy ones */

/* One stream's estimates. The stream has a slot for it: a pointer that must stay where it is. */
typedef struct recent recent;

/* Starts as {0}, which keeps none. */
typedef struct {
    size_t spare; /* how many more streams may have one */
    recent *all;  /* the one looked at longest ago first */
} recent_set;

/* Fills the slot, if need be by emptying that of the stream looked at longest ago. */
void recent_want(recent_set *set, recent **slot);

/* The slot may be empty. */
void recent_drop(recent_set *set, recent **slot);

/* Fills an empty slot first. The earlier estimates go if the model's are of another size, or it
 * has started the stream again. */
void recent_add(recent_set *set, recent **slot, const filterd_model *model,
                const filterd_estimate *estimate);

size_t recent_count(const recent *self);

/* Estimate i from the oldest. Returns the model that gave it. Both are valid until the next add. */
const filterd_model *recent_get(const recent *self, size_t i, filterd_estimate *out);

/* A turn of an alarm that the estimates do not tell of, such as `silent`. The last few are kept. */
typedef struct {
    char *alarm;
    bool on;
    int64_t t;
    uint64_t seq; /* of the estimate before it */
} recent_turn;

/* Copies the name. */
void recent_add_turn(recent *self, const char *alarm, bool on, int64_t t, uint64_t seq);

/* Gives them, the oldest first, and returns how many. */
size_t recent_turns(const recent *self, const recent_turn **out);
