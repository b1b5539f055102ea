/* Keeps the hub's models in step with the model directory. */
#pragma once

#include "daemon/server.h"

typedef struct watcher watcher;

/* Reads the directory before it returns, and sets the server's `watcher`. */
extern const server_service watcher_service;

/* cause is NULL unless the directory could not be read. */
typedef void watcher_done(void *context, const char *cause);

/* Reads every file, settled or not, then calls `done`, which may be NULL, from the loop. */
void watcher_reload(watcher *self, watcher_done *done, void *context);
