/* Takes the reports of this daemon's partitions to their sessions, each session's in order. Those
 * of all partitions share messages, which JetStream stores; this daemon's own need no storing,
 * since they are of no use once it has died. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct couriers couriers;

couriers *couriers_new(cluster *owner);
void couriers_free(couriers *self);

/* Where a session's reports are written. */
typedef struct {
    filterd_bytes bytes;
    size_t start; /* of the one that is open */
} couriers_sheet;

/* One whole report is appended between these two. */
couriers_sheet *couriers_open(couriers *self, uint64_t session);
void couriers_close(couriers *self, couriers_sheet *sheet);

/* Sends what has gathered for those whose last parcel is stored. */
void couriers_turn(couriers *self);

/* Ends those of sessions that have gone. */
void couriers_chore(couriers *self);

/* Whether so much waits that the logs should. */
bool couriers_are_full(const couriers *self);

/* Stands for the reports so far, and tells whether JetStream has them all. */
uint64_t couriers_mark(const couriers *self);
bool couriers_have_stored(const couriers *self, uint64_t mark);
