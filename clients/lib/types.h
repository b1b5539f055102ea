/* What a client is given, and what it gives to its handlers. client.h has the functions. */
#pragma once

#include "core/model/model.h"

/* An estimate from a subscription. Like all that handlers get, it lives until they return. */
typedef struct {
    int subscription;
    const char *stream;
    const char *model; /* the hash */
    size_t channels, outputs;
    const char *const *output_names;
    filterd_layout layout;
    filterd_estimate estimate; /* without the alarms, which come as events */
} filterd_update;

typedef struct {
    int64_t id, t;
    const char *stream, *code, *message;
} filterd_refusal;

/* Zero is the default in every member. The strings are copied. */
typedef struct {
    const char *address; /* HOST:PORT */
    const char *token;
    bool tls;
    const char *ca_file; /* implies tls; without it the system's authorities are trusted */

    /* Names this producer's ids. Default: a random name, so that no other client's ids clash. */
    const char *source;
    double timeout;   /* seconds that the daemon may leave a request unanswered; default 60 */
    double reconnect; /* seconds of trying in an outage; default 60, negative for none */

    void *context;
    void (*on_estimate)(void *context, const filterd_update *update);
    void (*on_event)(void *context, const char *json);
    void (*on_refusal)(void *context, const filterd_refusal *refusal);
    void (*on_notice)(void *context, const char *message); /* outages and drops */
} filterd_client_options;

typedef struct {
    uint64_t sent;                         /* ticks given to the client */
    uint64_t accepted, duplicate, refused; /* by their first final answer */
    uint64_t confirmed;                    /* answered and synced, so no longer kept */
    uint64_t dropped;                      /* estimates lost because this client fell behind */
    uint64_t reconnections;
} filterd_client_counts;

typedef struct {
    double every;   /* at most one estimate a stream in that many seconds */
    bool lifecycle; /* also the events reset, expired and model */
    /* Starts at the journal's cursor `from`; a reconnection then leaves no gap. */
    bool replay;
    uint64_t from;
} filterd_subscribe_options;
