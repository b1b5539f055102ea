/* Stores messages in a JetStream stream, in order and at least once.
 *
 * Only one is on its way at a time: were the second of two stored and the first lost, no retry
 * could put them in order. Callers gather the next message meanwhile, so load only makes them
 * larger. */
#pragma once

#include "daemon/cluster/bus.h"

typedef struct appender appender;

appender *appender_new(bus *link, const char *subject);
void appender_free(appender *self);

/* Optional: has this called for each message, with its place in the stream. */
typedef void appender_stored(void *context, uint64_t position);
void appender_notify(appender *self, appender_stored *on_stored, void *context);

/* Takes over the bytes, and leaves them empty. The mark is the caller's. */
void appender_add(appender *self, filterd_bytes *message, uint64_t mark);

/* Whether JetStream has acknowledged all. */
bool appender_is_idle(const appender *self);

/* Of what it has not: the bytes, and the first message's mark, or else UINT64_MAX. */
size_t appender_size(const appender *self);
uint64_t appender_first_mark(const appender *self);

/* For how many milliseconds the first message has gone without that. */
uint64_t appender_delay(const appender *self);
