/* POSTs to the webhook's URL, over one connection that is kept open. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

#include "core/base/error.h"

typedef struct {
    CURL *handle;
    struct curl_slist *headers;
    char receiver[300];      /* its host and port. The rest of the URL may be a secret */
    _Atomic int64_t give_up; /* by the steady clock; another thread may bring it forward */
} webhook_poster;

typedef enum {
    POST_DELIVERED,
    POST_FAILED,
    POST_REJECTED /* the receiver finds fault with this very body */
} post_status;

typedef struct {
    post_status status;
    int64_t retry_after; /* seconds that the receiver asks for; or 0 */
    char cause[128];
} post_result;

/* Close it even after a failure. */
bool webhook_poster_open(webhook_poster *self, const char *url, filterd_error *error);
void webhook_poster_close(webhook_poster *self);

/* Blocks. Any one thread at a time may call it. */
post_result webhook_post(webhook_poster *self, const char *body);
