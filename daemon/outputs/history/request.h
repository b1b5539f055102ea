/* One request about the past: the back end reads a span into a summary, or a list of alarms. */
#pragma once

#include "daemon/outputs/history/summary.h"
#include "daemon/server.h"

typedef struct {
    bool alarms; /* then `stream` is a pattern, and the span's `points` is the most turns */
    msgpack_object_str stream;
    summary_span span;
    bool json; /* the result is JSON, and not MessagePack */
    backend_answered *done;
    bool (*abandoned)(void *context); /* nobody waits for the answer any more */
    void *context;
} history_question;

/* Copies the question. `done` is called once, at once or later. */
void history_ask(server *host, const history_question *question);
