/* Takes one partition's reports to JetStream, each session's in order. */
#pragma once

#include "daemon/cluster/cluster.h"

/* Starts as {owner}. */
typedef struct {
    cluster *owner;
    struct courier *all;
} couriers;

void couriers_clear(couriers *self);

/* A machine_outlet. */
filterd_bytes *couriers_open(void *context, uint64_t session, uint64_t position);

/* Sends what has gathered for those whose last parcel is stored. */
void couriers_turn(couriers *self);

/* Ends those of sessions that have gone. */
void couriers_chore(couriers *self);

/* Whether so much waits that the log should. */
bool couriers_are_full(const couriers *self);

/* Whether JetStream has every report up to that position. */
bool couriers_have_stored(const couriers *self, uint64_t position);
