/* One request about the past: a subscription that the back end replays into a summary or a list of
 * alarms, and that ends where it would become live. */
#pragma once

#include "daemon/outputs/history/summary.h"
#include "daemon/server.h"

typedef struct {
    bool alarms; /* then `stream` is a pattern, and the span's `points` is the most turns */
    msgpack_object_str stream;
    summary_span span;
    bool json; /* the result is JSON, and not MessagePack */
    backend_answered *done;
    bool (*abandoned)(void *context); /* optional: nobody waits for the answer any more */
    void *context;
} history_question;

/* Copies the question. `done` is called once, at once or later. */
void history_ask(server *host, const history_question *question);
