/* The first so many streams in some order, found a slice at a time while ticks go on. */
#pragma once

#include "daemon/hub/hub.h"

typedef struct {
    size_t skip, limit;
    void *context;
    /* False leaves a served stream out. Otherwise it sets the rank; the lowest comes first. */
    bool (*rank)(void *context, const hub_stream *stream, double *out);
    int (*order)(const char *a, const char *b); /* of the names, for equal ranks */
    /* Gets the streams in order, as they are by then. One that has gone meanwhile is left out. */
    void (*take)(void *context, const hub_stream *stream);
} ranking_options;

typedef struct ranking ranking;

ranking *ranking_new(hub *streams, const ranking_options *options);

/* Works until the deadline, by the steady clock. True once all have been taken. */
bool ranking_step(ranking *self, int64_t deadline);

/* Once it is done. False if memory ran out, so that streams are missing. */
bool ranking_free(ranking *self);
