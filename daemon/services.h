/* The daemon's parts, which services.c starts and stops in their order. */
#pragma once

#include "daemon/server.h"

/* --nats: connects and serves the cluster's models, before the model directory is read. */
extern const server_service cluster_service;

/* Records what the directory adds, and joins; it starts before any client is heard. Stopping it
 * sees the last ticks through. */
extern const server_service cluster_join_service;

extern const server_service json_input;      /* POST /ticks */
extern const server_service line_tcp_input;  /* --line */
extern const server_service line_http_input; /* POST /write */
extern const server_service mqtt_input;      /* --mqtt */
extern const server_service rpc_input;       /* tick and ticks */
extern const server_service events_output;   /* GET /events */
extern const server_service history_output;  /* history and alarms, by RPC and HTTP */
extern const server_service live_output;     /* GET /api/live */
extern const server_service line_output;     /* --line-out */
extern const server_service mqtt_output;     /* --mqtt-publish */
extern const server_service rpc_output;      /* subscribe and unsubscribe */
extern const server_service webhook_output;  /* --webhook */
extern const server_service rpc_service;     /* the MessagePack-RPC port */
extern const server_service storage_service; /* --data */
extern const server_service http_service;    /* the HTTP port, with the dashboard and /metrics */

/* On failure, those that started still need stopping. */
bool services_start(server *host, filterd_error *error);
void services_stop(server *host);

/* Once the loop has ended. */
void services_free(void);
