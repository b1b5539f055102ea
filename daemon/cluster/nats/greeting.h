/* What a NATS server says of itself to a new connection. nats.c reads that, but does not pass the
 * version on, so it is asked for again here. */
#pragma once

#include <nats/nats.h>
#include <stdbool.h>

typedef struct {
    char version[32]; /* empty if the server does not tell before TLS, which needs 2.10.4 */
    bool clustered;
} nats_greeting;

/* Of the server that the connection goes to. It blocks. */
nats_greeting nats_greeting_of(natsConnection *connection);
