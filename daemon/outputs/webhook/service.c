/* One POST is on its way at a time, in a worker thread, so that alarms keep their order. */

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/prometheus.h"
#include "daemon/outputs/webhook/post.h"
#include "daemon/outputs/webhook/store.h"
#include "daemon/services.h"
#include "proto/rpc/pack.h"

#define RETRY_FIRST_MS 100
#define RETRY_LONGEST_MS 30000
#define LONGEST_RETRY_AFTER 600         /* seconds */
#define MOST_REJECTIONS 3               /* of one body, before it stops holding up the rest */
#define STOP_TIME (2 * DURATION_SECOND) /* to send what waits when the daemon stops */

typedef struct {
    server *host;
    server_hooks hooks;
    alarm_queue *queue; /* the cluster's, or else `own` */
    webhook_queue own;
    webhook_store *store; /* NULL unless a lone daemon has --data */

    uint64_t retry_at, retry_ms; /* both 0 while the receiver is well */
    unsigned rejections;
    uint64_t delivered, failures;

    /* Only the worker thread may touch these, from when `body` is set until `posted` is. */
    webhook_poster poster;
    uv_work_t work;
    char *body;
    post_result result;
    atomic_bool posted;
} webhook;

static void work(uv_work_t *request)
{
    webhook *self = request->data;
    self->result = webhook_post(&self->poster, self->body);
    atomic_store(&self->posted, true);
}

static void back_off(webhook *self)
{
    uint64_t doubled = self->retry_ms ? 2 * self->retry_ms : RETRY_FIRST_MS;
    int64_t asked = self->result.retry_after;
    asked = asked < 0 ? 0 : asked < LONGEST_RETRY_AFTER ? asked : LONGEST_RETRY_AFTER;
    self->retry_ms = doubled < RETRY_LONGEST_MS ? doubled : RETRY_LONGEST_MS;
    self->retry_at = uv_now(self->host->loop) + self->retry_ms + 1000 * (uint64_t)asked;
    log_limited("webhook: %s: %s; trying again", self->poster.receiver, self->result.cause);
}

static void take_result(webhook *self)
{
    post_status status = self->result.status;
    self->failures += status != POST_DELIVERED;
    self->rejections += status == POST_REJECTED;
    if (status != POST_DELIVERED && self->rejections < MOST_REJECTIONS) {
        back_off(self);
    } else {
        if (status != POST_DELIVERED)
            log_limited("webhook: %s: %s, so this alarm is dropped: %s", self->poster.receiver,
                        self->result.cause, self->body);
        else if (self->retry_ms)
            log_info("webhook: %s takes alarms again", self->poster.receiver);
        self->delivered += status == POST_DELIVERED;
        self->queue->dropped += status != POST_DELIVERED;
        self->retry_at = self->retry_ms = self->rejections = 0;
        self->queue->finish(self->queue);
    }
    free(self->body);
    self->body = NULL;
}

static void after_work(uv_work_t *request, int status)
{
    (void)status;
    webhook *self = request->data;
    if (self->body) /* or `stop` has seen to it */
        take_result(self);
}

static bool take_next(webhook *self)
{
    const char *next = self->queue->first(self->queue);
    self->body = next ? memory_strdup(next) : NULL;
    atomic_store(&self->posted, false);
    return next;
}

/* Retries need no timer, since the hub's sweep for silent streams wakes the loop often. */
static void on_turn(void *context)
{
    webhook *self = context;
    if (self->store)
        webhook_store_turn(self->store);
    if (!self->body && uv_now(self->host->loop) >= self->retry_at && take_next(self))
        uv_queue_work(self->host->loop, &self->work, work, after_work);
}

static void on_alarm(void *context, const alarm_notice *notice)
{
    webhook_queue_add_notice(&((webhook *)context)->own, notice);
}

static void pack_stats(void *context, filterd_bytes *out)
{
    const webhook *self = context;
    pack_map(out, 4);
    pack_key_uint(out, "waiting", self->queue->waiting);
    pack_key_uint(out, "delivered", self->delivered);
    pack_key_uint(out, "failures", self->failures);
    pack_key_uint(out, "dropped", self->queue->dropped);
}

static void write_metrics(void *context, filterd_bytes *out)
{
    const webhook *self = context;
    prometheus_single(out, "webhook_waiting", "Alarms that wait for the webhook.",
                      (double)self->queue->waiting);
    prometheus_single(out, "webhook_delivered_total", "Alarms that the webhook has taken.",
                      (double)self->delivered);
    prometheus_single(out, "webhook_failures_total", "Requests to the webhook that failed.",
                      (double)self->failures);
    prometheus_single(out, "webhook_dropped_total", "Alarms that had no room, or were rejected.",
                      (double)self->queue->dropped);
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->webhook)
        return true;
    webhook *self = *state = memory_new(1, sizeof *self);
    alarm_queue *shared = host->backend.alarms;
    self->host = host;
    self->work.data = self;
    self->queue = shared ? shared : &self->own.shared;
    webhook_queue_init(&self->own, settings->webhook_queue);
    if (!webhook_poster_open(&self->poster, settings->webhook, error) ||
        (!shared && settings->data && !(self->store = webhook_store_open(host, &self->own, error))))
        return false;
    self->hooks = (server_hooks){.context = self,
                                 .turn = on_turn,
                                 .alarm = shared ? NULL : on_alarm,
                                 .stats_key = "webhook",
                                 .stats = pack_stats,
                                 .metrics = write_metrics};
    server_attach(host, &self->hooks);
    if (self->store) /* after a crash `silent` must be raised again before a tick can end it */
        hub_sweep(host->hub);
    log_info("webhook: alarms go to %s", self->poster.receiver);
    return true;
}

/* It blocks, since the back end that may own the queue stops next. */
static void stop(void *state)
{
    webhook *self = state;
    int64_t deadline = clock_steady() + STOP_TIME;
    server_detach(self->host, &self->hooks);
    atomic_store(&self->poster.give_up, deadline);
    while (self->body && !atomic_load(&self->posted))
        uv_sleep(1);
    if (self->body)
        take_result(self);
    while (!self->retry_ms && clock_steady() < deadline && take_next(self)) {
        work(&self->work);
        take_result(self);
    }
    if (self->own.list && !self->store)
        log_warning("webhook: stopped with %zu alarms unsent; --data would keep them",
                    self->own.shared.waiting);
}

static void free_output(void *state)
{
    webhook *self = state;
    if (self->store)
        webhook_store_close(self->store);
    webhook_queue_free(&self->own);
    webhook_poster_close(&self->poster);
    free(self);
}

const server_service webhook_output = {.start = start, .stop = stop, .free = free_output};
