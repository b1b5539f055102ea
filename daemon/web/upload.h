/* A POST of ticks, in any format of lines. A body is taken whole before any of it counts, so that a
 * client may safely send again one that was too large or was cut off. It is then submitted a slice
 * in each turn of the loop, and answered once its ticks are safe. */
#pragma once

#include "daemon/web/http.h"

typedef struct upload upload;

typedef struct {
    /* Goes on through the body, up to about the deadline or until its sender is full. With
     * INT64_MAX it makes progress even then. True once it has submitted all. */
    bool (*submit)(void *reader, const filterd_bytes *text, int64_t deadline);
    /* Has the back end forget its sender, and frees it. */
    void (*free)(void *reader);
} upload_format;

/* The `start` and `stop` of a service whose routes call upload_begin. Its `free` is free(). */
bool uploads_start(server *host, void **state, filterd_error *error);
void uploads_stop(void *state);

/* Takes over the request, and the reader, whose ticks come from that sender. */
upload *upload_begin(http_request *request, const upload_format *format, void *reader,
                     hub_sender *sender);

/* A line gave no tick. If the cause may pass, the whole request is to be sent again. */
void upload_refuse(upload *job, int line, rpc_code code, const char *cause);

/* Fails the whole request. The first cause counts. */
void upload_fail(upload *job, unsigned status, rpc_code code, const char *cause);
