/* --nats. */
#pragma once

#include "daemon/server.h"

/* Connects and serves the cluster's models; it starts before the model directory is read. */
extern const server_service cluster_service;

/* Records what the directory adds, and joins; it starts before any client is heard. Stopping it
 * sees the last ticks through. */
extern const server_service cluster_join_service;
