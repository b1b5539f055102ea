/* Stores messages in a JetStream stream, in order and at least once.
 *
 * Only one is on its way at a time: were the second of two stored and the first lost, no retry
 * could put them in order. Callers gather the next message meanwhile, so load only makes them
 * larger. */
#pragma once

#include "daemon/cluster/nats/client.h"

typedef struct publisher publisher;

/* Called for each message that JetStream has acknowledged, with its place in the stream; and with 0
 * for each refusal. */
typedef void publisher_stored(void *context, uint64_t position, uint64_t tag);

/* `on_stored` may be NULL. */
publisher *publisher_new(nats_client *client, const char *subject, publisher_stored *on_stored,
                         void *context);
void publisher_free(publisher *self);

/* Drops what has not been acknowledged. */
void publisher_clear(publisher *self);

/* Takes over the bytes. The tag is the caller's. */
void publisher_add(publisher *self, filterd_bytes message, uint64_t tag);

/* Of what JetStream has yet to acknowledge: the bytes, and the first message's tag, or UINT64_MAX.
 */
size_t publisher_backlog(const publisher *self);
uint64_t publisher_first_tag(const publisher *self);
