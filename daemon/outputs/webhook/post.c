#include "daemon/outputs/webhook/post.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/clock.h"

#define TIMEOUT_SECONDS 10L

static size_t discard(const char *data, size_t size, size_t count, void *context)
{
    (void)data, (void)context;
    return size * count;
}

/* libcurl calls it once a second at least. */
static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return clock_steady() > atomic_load(&((webhook_poster *)context)->give_up);
}

static bool name_receiver(webhook_poster *self, const char *text)
{
    CURLU *url = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool ok = !curl_url_set(url, CURLUPART_URL, text, 0) &&
              !curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) &&
              (!strcmp(scheme, "http") || !strcmp(scheme, "https")) &&
              !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
              !curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT);
    if (ok)
        snprintf(self->receiver, sizeof self->receiver, "%s:%s", host, port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(url);
    return ok;
}

bool webhook_poster_open(webhook_poster *self, const char *url, filterd_error *error)
{
    atomic_init(&self->give_up, INT64_MAX);
    if (!name_receiver(self, url))
        return filterd_fail(error, 0, "webhook: expected a URL that begins http:// or https://");
    CURL *handle = self->handle = curl_easy_init();
    self->headers = curl_slist_append(NULL, "Content-Type: application/json");
    if (!handle || !self->headers || curl_easy_setopt(handle, CURLOPT_URL, url))
        return filterd_fail(error, 0, "webhook: libcurl does not start");
    /* By default libcurl follows no redirect, and checks certificates. */
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "filterd/" FILTERD_VERSION);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, TIMEOUT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, self);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    return true;
}

void webhook_poster_close(webhook_poster *self)
{
    curl_easy_cleanup(self->handle);
    curl_slist_free_all(self->headers);
}

/* The cause quotes neither libcurl's detailed message nor the reply, which may repeat the URL. */
post_result webhook_post(webhook_poster *self, const char *body)
{
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDS, body);
    CURLcode failure = curl_easy_perform(self->handle);
    long code = 0;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &code);
    curl_easy_getinfo(self->handle, CURLINFO_RETRY_AFTER, &retry_after);
    post_result result = {.status = code / 100 == 2                             ? POST_DELIVERED
                                    : code == 400 || code == 413 || code == 422 ? POST_REJECTED
                                                                                : POST_FAILED,
                          .retry_after = retry_after};
    if (failure && !code)
        snprintf(result.cause, sizeof result.cause, "%s", curl_easy_strerror(failure));
    else
        snprintf(result.cause, sizeof result.cause, "it answers %ld%s", code,
                 code / 100 == 3 ? ", and redirects are not followed" : "");
    return result;
}
