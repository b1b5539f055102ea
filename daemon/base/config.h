/* The daemon's settings. Each is a flag (--max-queue) and a key of the config file (max_queue). */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "core/base/error.h"

#define CONFIG_MAX_THREADS 256

/* Text is NULL where unset. Sizes are bytes and durations nanoseconds. */
typedef struct {
    const char *models;
    const char *listen, *line, *http, *line_out; /* HOST:PORT */
    size_t threads;
    const char *log_level;

    const char *tokens, *tls_cert, *tls_key; /* files */
    bool insecure;
    const char *http_hosts;   /* further names that the Host header may give, between commas */
    const char *http_origins; /* web origins that may call the API, between commas */
    bool stream_metrics;      /* /metrics has series for each stream */

    const char *mqtt, *mqtt_user, *mqtt_password, *mqtt_ca, *mqtt_cert, *mqtt_key;
    const char *mqtt_client;  /* the start of its client ids */
    const char *mqtt_publish; /* topic prefix for estimates and alarms */
    const char *webhook;
    size_t webhook_queue;

    const char *data;
    size_t retain_size; /* of the journal */
    int64_t retain_age, checkpoint_every;
    bool recover; /* go on past damage in the data directory */

    const char *nats, *nats_credentials, *nats_ca, *nats_cert, *nats_key;
    bool nats_set_retention;
    const char *nats_prefix;  /* names the cluster's streams, buckets and subjects */
    const char *nats_publish; /* subject prefix for estimates as plain messages */
    const char *node;
    size_t partitions, replicas;
    int64_t lease;

    size_t max_frame, max_depth, max_connections, max_subscriptions, max_streams, max_name;
    size_t max_queue, max_queue_total, max_body;
    int64_t max_ahead, frame_timeout;

    struct arena *pool; /* owns the text */
} config;

typedef enum {
    CONFIG_RUN,
    CONFIG_DONE, /* --help or --version was answered */
    CONFIG_WRONG
} config_result;

/* Defaults, then the file that --config names, then the flags. Free it whatever the result. */
config_result config_read(config *out, int argc, char **argv, filterd_error *error);
void config_free(config *settings);
