/* Takes one partition's reports to JetStream, each session's in order. */
#pragma once

#include "daemon/cluster/cluster.h"

/* Starts with only the owner set. */
typedef struct {
    cluster *owner;
    struct courier *all;
} couriers;

void couriers_clear(couriers *self);

void couriers_add(couriers *self, uint64_t session, const wire_report_parts *report);

/* Sends what has gathered for those whose last parcel is stored. */
void couriers_turn(couriers *self);

/* Ends those of sessions that have gone. */
void couriers_chore(couriers *self);

/* Whether so much waits that the log should. */
bool couriers_are_full(const couriers *self);

/* Whether JetStream has every report up to that position. */
bool couriers_have_stored(const couriers *self, uint64_t position);
