/* Takes the reports of this daemon's partitions to their sessions, each session's in order. Those
 * of all partitions share parcels, which JetStream stores. */
#pragma once

#include "daemon/cluster/node.h"
#include "proto/cluster/report.h"

typedef struct reporter reporter;

reporter *reporter_new(cluster *node);
void reporter_free(reporter *self);

/* Begins a report for the session, which the caller finishes before reporter_end. */
report_writer *reporter_begin(reporter *self, uint64_t session);
void reporter_end(report_writer *writer);

/* Gives the context for one call of reporter_answer, now or later, which has a slow query's answer
 * sent to the session. The call may come after the reporter is freed. */
void *reporter_expect_answer(reporter *self, uint64_t session, uint64_t query);
backend_answered reporter_answer;

/* The item that answers a query. It borrows the cause or the result. */
report_item reporter_answer_item(uint64_t query, rpc_code code, const char *cause,
                                 const filterd_bytes *result);

/* Sends what has gathered for each session whose last parcel is stored, and drops the queues of
 * sessions that have gone. */
void reporter_turn(reporter *self);

/* Whether so much waits that the partitions should. */
bool reporter_is_full(const reporter *self);

/* How many reports there have been, and whether JetStream has the first so many. */
uint64_t reporter_count(const reporter *self);
bool reporter_has_stored(const reporter *self, uint64_t count);
