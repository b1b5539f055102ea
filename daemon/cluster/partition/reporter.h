/* Takes the reports of this daemon's partitions to their sessions, each session's in order. Those
 * of all partitions share parcels, which JetStream stores. Slow queries' answers go in a queue of
 * their own, so that a large one holds up no estimates. */
#pragma once

#include "daemon/cluster/node.h"
#include "proto/cluster/report.h"

typedef struct reporter reporter;

reporter *reporter_new(cluster *node);
void reporter_free(reporter *self);

/* Lends a writer, with a report begun. It comes back with the finished report, of that format, or
 * else any thread frees it. */
report_writer *reporter_begin(reporter *self);
void reporter_add(reporter *self, uint64_t session, uint64_t format, report_writer *writer);
void reporter_free_writer(report_writer *writer);

/* Gives the context for one call of reporter_answer, now or later, which has a slow query's answer
 * sent to the session. The call may come after the reporter is freed, and one without a result or a
 * code sends nothing. */
void *reporter_expect_answer(reporter *self, uint64_t session, size_t partition, uint64_t query);
backend_answered reporter_answer;

/* The item that answers a query. It borrows the cause or the result. */
report_item reporter_answer_item(uint64_t query, rpc_code code, const char *cause,
                                 const filterd_bytes *result);

/* Sends what has gathered for each session whose last message is stored, and drops the queues of
 * sessions that have gone. */
void reporter_turn(reporter *self);

/* The most bytes of reports that wait for any session. Partitions wait while it is past
 * REPORTER_ROOM, which keeps the next message ready. */
size_t reporter_backlog(const reporter *self);
#define REPORTER_ROOM (2 * (size_t)WIRE_MESSAGE_SIZE)

/* How many reports and answers there have been, those that are expected included, and whether
 * JetStream has the first so many. */
uint64_t reporter_count(const reporter *self);
bool reporter_has_stored(const reporter *self, uint64_t count);
