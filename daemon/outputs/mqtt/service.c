/* libmosquitto's own queue has no bound, so messages wait here and go to it a few at a time. */

#include <utlist.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/prometheus.h"
#include "daemon/mqtt/client.h"
#include "daemon/services.h"
#include "proto/mqtt/topic.h"
#include "proto/rpc/pack.h"
#include "proto/text/json.h"

#define MOST_IN_FLIGHT 64
#define WRITE_TIME (DURATION_SECOND / 500) /* in one turn of the loop */
#define STOP_MS 2000                       /* to send what is queued when the daemon stops */

typedef struct message {
    struct message *prev, *next;
    bool is_alarm;
    size_t size;
    char text[]; /* the topic, a NUL and the payload */
} message;

typedef struct {
    server *host;
    server_hooks hooks;
    mqtt_client *client;
    pubsub_subscription *subscription; /* NULL while another daemon of the cluster publishes */
    uv_timer_t wakeup;
    uint64_t stop_at; /* by the loop's clock; or 0 */

    filterd_bytes draft;
    message *queue;
    size_t queued_bytes, in_flight;
    uint64_t dropped;
} mqtt_out;

static void begin_message(mqtt_out *self, const char *kind, const char *stream, const char *alarm)
{
    self->draft.size = 0;
    self->draft.failed = false;
    filterd_bytes_printf(&self->draft, "%s/%s/", self->host->config->mqtt_publish, kind);
    topic_append_stream(&self->draft, stream);
    filterd_json_raw(&self->draft, alarm ? "/" : "");
    topic_append_stream(&self->draft, alarm ? alarm : "");
    filterd_bytes_append(&self->draft, "", 1);
}

/* Estimates leave a quarter of the queue to alarms. */
static bool has_room(mqtt_out *self, bool is_alarm)
{
    if (self->queued_bytes < self->host->config->max_queue / 4 * (is_alarm ? 4 : 3))
        return true;
    self->dropped++;
    self->host->stats.dropped++;
    log_limited("mqtt: max_queue bytes wait to be published, so messages are being dropped");
    return false;
}

static void queue_draft(mqtt_out *self, bool is_alarm)
{
    message *added = self->draft.failed ? NULL : malloc(sizeof *added + self->draft.size);
    if (!added) {
        self->dropped++;
        return;
    }
    *added = (message){.is_alarm = is_alarm, .size = self->draft.size};
    memcpy(added->text, self->draft.data, added->size);
    DL_APPEND(self->queue, added);
    self->queued_bytes += added->size;
    self->host->stats.sent++;
}

static void on_estimate(void *context, const hub_update *update)
{
    mqtt_out *self = context;
    if (!has_room(self, false))
        return;
    begin_message(self, "estimates", update->stream, NULL);
    filterd_json_estimate(&self->draft, filterd_model_describe(update->model), update->stream,
                          update->estimate);
    queue_draft(self, false);
}

static void on_event(void *context, const pubsub_event *event)
{
    mqtt_out *self = context;
    if (event->kind != PUBSUB_ALARM || !has_room(self, true))
        return;
    alarm_notice notice = pubsub_alarm_notice(event);
    begin_message(self, "alarms", event->stream, event->alarm);
    alarm_write_json(&self->draft, &notice);
    queue_draft(self, true);
}

static void drop_first(mqtt_out *self)
{
    message *first = self->queue;
    DL_DELETE(self->queue, first);
    self->queued_bytes -= first->size;
    free(first);
}

static void on_connected(void *context)
{
    ((mqtt_out *)context)->in_flight = 0; /* unwritten estimates went with the old connection */
}

static void on_published(void *context)
{
    mqtt_out *self = context;
    self->in_flight -= self->in_flight > 0;
}

static void on_wakeup(uv_timer_t *timer)
{
    (void)timer; /* it only ends the loop's sleep */
}

/* An alarm is retained, so that a new subscriber learns its state. Once the library has taken one,
 * it sends it again after a lost connection. */
static void publish(mqtt_out *self, struct mosquitto *handle)
{
    int64_t deadline = clock_steady() + WRITE_TIME;
    while (self->queue && self->in_flight < MOST_IN_FLIGHT && mosquitto_socket(handle) >= 0) {
        if (clock_steady() > deadline) {
            uv_timer_start(&self->wakeup, on_wakeup, 0, 0);
            return;
        }
        const message *first = self->queue;
        size_t topic_size = strlen(first->text) + 1;
        self->in_flight++;
        int status = mosquitto_publish(handle, NULL, first->text, (int)(first->size - topic_size),
                                       first->text + topic_size, first->is_alarm, first->is_alarm);
        if (status) {
            log_limited("mqtt: cannot publish %s: %s", first->text, mosquitto_strerror(status));
            self->dropped++;
            on_published(self);
        }
        self->host->stats.bytes_out += first->size;
        drop_first(self);
    }
}

static void set_subscribed(mqtt_out *self, bool subscribed)
{
    pubsub *subscribers = hub_pubsub(self->host->hub);
    pubsub_subscriber everything = {
        .pattern = ">", .context = self, .estimate = on_estimate, .event = on_event};
    if (subscribed && !self->subscription) {
        self->subscription = pubsub_subscribe(subscribers, &everything, NULL);
    } else if (!subscribed && self->subscription) {
        pubsub_unsubscribe(subscribers, self->subscription);
        self->subscription = NULL;
    }
}

static void on_turn(void *context)
{
    mqtt_out *self = context;
    struct mosquitto *handle = mqtt_client_handle(self->client);
    if (handle && self->queue)
        publish(self, handle);
    bool wanted = self->stop_at ? handle && (self->queue || self->in_flight) &&
                                      uv_now(self->host->loop) < self->stop_at
                                : server_leads(self->host);
    set_subscribed(self, wanted && !self->stop_at);
    mqtt_client_update(self->client, wanted, true);
    while (!wanted && self->queue) { /* sent late, they would overwrite newer alarms */
        self->dropped++;
        drop_first(self);
    }
}

static void pack_stats(void *context, filterd_bytes *out)
{
    const mqtt_out *self = context;
    pack_map(out, 3);
    pack_key_bool(out, "connected", mqtt_client_handle(self->client));
    pack_key_uint(out, "queued_bytes", self->queued_bytes);
    pack_key_uint(out, "dropped", self->dropped);
}

static void write_metrics(void *context, filterd_bytes *out)
{
    const mqtt_out *self = context;
    prometheus_single(out, "mqtt_publish_queued_bytes", "Bytes waiting to be published.",
                      (double)self->queued_bytes);
    prometheus_single(out, "mqtt_publish_dropped_total", "Messages that were not published.",
                      (double)self->dropped);
}

static bool start(server *host, void **state, filterd_error *error)
{
    const char *prefix = host->config->mqtt_publish;
    if (!prefix)
        return true;
    if (!host->config->mqtt)
        return filterd_fail(error, 0, "mqtt_publish needs --mqtt");
    if (topic_check_filter(prefix) || strpbrk(prefix, "+#") || prefix[strlen(prefix) - 1] == '/')
        return filterd_fail(error, 0,
                            "mqtt_publish must be a topic such as filterd, with no wildcard and no "
                            "/ at its end");
    mqtt_out *self = *state = memory_new(1, sizeof *self);
    mqtt_client_options options = {
        .purpose = "out", .context = self, .connected = on_connected, .published = on_published};
    self->host = host;
    self->client = mqtt_client_new(host, &options, error);
    if (!self->client)
        return false;
    uv_timer_init(host->loop, &self->wakeup);
    self->hooks = (server_hooks){.context = self,
                                 .turn = on_turn,
                                 .stats_key = "mqtt_publish",
                                 .stats = pack_stats,
                                 .metrics = write_metrics};
    server_attach(host, &self->hooks);
    on_turn(self);
    return true;
}

/* The turns go on, and the connection keeps the loop alive, until the queue is empty. */
static void stop(void *state)
{
    mqtt_out *self = state;
    self->stop_at = uv_now(self->host->loop) + STOP_MS;
    on_turn(self);
}

static void free_output(void *state)
{
    mqtt_out *self = state;
    if (self->dropped)
        log_warning("mqtt: in all, %llu messages were not published",
                    (unsigned long long)self->dropped);
    mqtt_client_free(self->client);
    filterd_bytes_free(&self->draft);
    free(self);
}

const server_service mqtt_output = {.start = start, .stop = stop, .free = free_output};
