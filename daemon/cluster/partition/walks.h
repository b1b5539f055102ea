/* Listings and surveys: passes over a partition's streams that are made a slice at a time, between
 * its batches. They change nothing, so no other owner need repeat them alike. */
#pragma once

#include "daemon/cluster/partition/sessions.h"

/* A list of them, which is NULL when empty. */
typedef struct partition_walk partition_walk;

/* `streams`, whose answer goes to the reporter with that context. */
void walks_add_listing(partition_walk **all, sessions *of, msgpack_object_array params,
                       void *answer);

/* Sends the session the status of each stream that matches. */
void walks_add_survey(partition_walk **all, sessions *of, uint64_t to, const char *pattern);

/* Works on one until the deadline, by the steady clock. No model may be switching, since walking to
 * a stream would switch it. Estimates would wait behind a survey's statuses, so those go only when
 * little else does, unless they are `owed` a turn. False if none can go on at present. */
bool walks_step(partition_walk **all, bool owed, int64_t deadline);

/* Tells the reporter that no answers will come. walks_free must follow, and any thread may call
 * that. */
void walks_abandon(partition_walk *all);
void walks_free(partition_walk **all);
