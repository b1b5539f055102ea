#include "daemon/outputs/history/replayed.h"

#define LOOK_MS 5 /* between looks at whether the replay has ended */

typedef struct {
    server *host;
    backend_span *span;
    pubsub_subscription *subscription;
    rpc_code code;
    filterd_error error;
    uv_timer_t timer;
} reading;

static void on_estimate(void *context, const hub_update *update)
{
    const stream_listener *listener = &((reading *)context)->span->listener;
    if (listener->estimate)
        listener->estimate(listener->context, update->stream, update->model, update->estimate);
}

static void on_event(void *context, const pubsub_event *event)
{
    const stream_listener *listener = &((reading *)context)->span->listener;
    if (event->kind == PUBSUB_ALARM)
        listener->change(listener->context, event->stream,
                         &(stream_record){.kind = STREAM_ALARM,
                                          .at = event->t,
                                          .alarm = event->alarm,
                                          .on = event->on,
                                          .seq = event->seq});
}

static bool has_room(void *context)
{
    (void)context;
    return true;
}

static void on_failed(void *context, const char *cause)
{
    reading *self = context;
    if (!self->code)
        self->code = rpc_fail(&self->error, RPC_STORAGE, "%s", cause);
}

static void on_closed(uv_handle_t *timer)
{
    free(timer->data);
}

/* A subscriber's callbacks may not unsubscribe, so the end is found from a timer. */
static void look(uv_timer_t *timer)
{
    reading *self = timer->data;
    if (self->span->cancelled)
        on_failed(self, "the reading was cancelled");
    if (!self->code && !pubsub_is_live(self->subscription))
        return;
    pubsub_unsubscribe(hub_pubsub(self->host->hub), self->subscription);
    self->span->done(self->span->listener.context, self->code,
                     self->code ? self->error.message : NULL);
    uv_close((uv_handle_t *)timer, on_closed);
}

void replayed_read_span(server *host, backend_span *span)
{
    reading *self = memory_new(1, sizeof *self);
    *self = (reading){host, span, .timer.data = self};
    pubsub_subscriber subscriber = {.pattern = span->pattern,
                                    .uncounted = true,
                                    .context = self,
                                    .estimate = on_estimate,
                                    .event = on_event,
                                    .has_room = has_room,
                                    .failed = on_failed};
    hub_flush(host->hub);
    self->subscription = pubsub_subscribe(hub_pubsub(host->hub), &subscriber, NULL);
    rpc_code code = host->backend.replay(&host->backend, self->subscription, 0, &self->error);
    self->code = code ? code : self->code;
    uv_timer_init(host->loop, &self->timer);
    uv_timer_start(&self->timer, look, LOOK_MS, LOOK_MS);
}
