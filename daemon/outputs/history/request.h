/* One request for a stream's history: a subscription that the back end replays into a summary, and
 * that ends where it would become live. */
#pragma once

#include "daemon/outputs/history/summary.h"
#include "daemon/server.h"

typedef struct {
    msgpack_object_str stream;
    summary_span span;
    bool json; /* the result is JSON, and not MessagePack */
    backend_answered *done;
    bool (*abandoned)(void *context); /* optional: nobody waits for the answer any more */
    void *context;
} history_question;

/* Copies the question. `done` is called once, at once or later. */
void history_ask(server *host, const history_question *question);
