/* One connection to the broker that --mqtt names, made again whenever it is lost. libmosquitto runs
 * on the loop, but for connecting, which may block and so has a thread. */
#pragma once

#include <mosquitto.h>

#include "daemon/server.h"

typedef struct mqtt_client mqtt_client;

/* The callbacks may be NULL. */
typedef struct {
    const char *purpose; /* a word for the log, and for the end of the client's id */
    bool persistent; /* the broker is to keep its messages while it is away, if it can be named */
    void *context;
    void (*connected)(void *context);
    void (*message)(void *context, const struct mosquitto_message *message);
    void (*subscribed)(void *context, bool granted); /* for each SUBSCRIBE, in turn */
    void (*published)(void *context);
} mqtt_client_options;

/* NULL for bad settings. It does not connect until it is wanted. */
mqtt_client *mqtt_client_new(server *host, const mqtt_client_options *options,
                             filterd_error *error);

/* Once the loop has ended. NULL is allowed. */
void mqtt_client_free(mqtt_client *self);

/* Whether to be connected, and whether to read. Call it at each turn of the loop, after any use of
 * the handle, and with `wanted` false to stop. */
void mqtt_client_update(mqtt_client *self, bool wanted, bool reading);

/* For subscribing and publishing. NULL unless the broker has accepted the connection. */
struct mosquitto *mqtt_client_handle(const mqtt_client *self);
