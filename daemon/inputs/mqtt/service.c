/* There are two connections, since a reading's worth depends on whether it says when it was taken.
 *
 * One that does not is dated by its arrival, so it must never come late or twice: it comes at QoS 0
 * in a clean session. One that does can wait at the broker, and a repeat is known by its time and
 * values: it comes at QoS 1, in a session that outlasts the daemon if the streams do. */

#include <ctype.h>

#include "daemon/base/log.h"
#include "daemon/base/prometheus.h"
#include "daemon/mqtt/client.h"
#include "daemon/services.h"
#include "proto/json/tick.h"
#include "proto/mqtt/topic.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

#define RECENT_TOPICS 1024 /* kept to name a tick that is refused a moment later */
#define LOG_LINES 20       /* of bad payloads in ten seconds */

typedef struct mqtt_in mqtt_in;

typedef struct {
    mqtt_in *owner;
    bool timed;
    mqtt_client *client;
    filterd_bytes models;     /* a pointer to each hub_model that it serves */
    filterd_bytes filters;    /* a topic set: what those need */
    filterd_bytes asked;      /* another: what the broker has been asked for */
    filterd_bytes unanswered; /* for each SUBSCRIBE in turn, its filter, terminated */
} connection;

struct mqtt_in {
    hub_sender sender; /* first, so that it can be cast back */
    server *host;
    server_hooks hooks;
    pubsub_subscription *model_news;
    bool models_changed;
    connection connections[2];

    json_leaves leaves;
    filterd_bytes stream;
    uint64_t messages, retained, refused;
    log_budget budget;
    char topics[RECENT_TOPICS][NAMES_QUOTE_SIZE];
};

static void report(mqtt_in *self, const char *topic, const char *cause)
{
    char quoted[NAMES_QUOTE_SIZE];
    self->refused++;
    log_write(&self->budget, LOG_LEVEL_WARNING, "mqtt: %s: skipped: %s",
              names_quote(topic, strlen(topic), quoted), cause);
}

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    mqtt_in *self = (mqtt_in *)sender;
    bool known = self->messages - outcome->tag < RECENT_TOPICS;
    filterd_error error;
    self->models_changed |= outcome->code == RPC_UNKNOWN_MODEL; /* it is no longer expected back */
    if (hub_outcome_is_news(outcome, &error))
        report(self, known ? self->topics[outcome->tag % RECENT_TOPICS] : "an earlier message",
               error.message);
}

/* For what never reached the hub. The model's stream is the one that was named last. */
static void refuse(mqtt_in *self, const char *topic, hub_model *model, rpc_code code,
                   filterd_error *error)
{
    hub_count_refusal(self->host->hub, (const char *)self->stream.data, self->stream.size, code,
                      error->message);
    filterd_error_set(error, 0, "model %s: %s", model->name, error->message);
    report(self, topic, error->message);
}

static void submit(mqtt_in *self, const hub_model *model, const json_tick *read)
{
    hub_tick tick = {.stream = (const char *)self->stream.data,
                     .stream_size = self->stream.size,
                     .t = read->timed ? read->t : RPC_NOW,
                     .values = read->values,
                     .value_count = (uint32_t)model->info->fields,
                     .id = read->timed ? &STREAM_POINT_ID : NULL,
                     .sender = &self->sender,
                     .tag = self->messages};
    server_submit(self->host, &tick, 1);
}

static bool name_stream(mqtt_in *self, const hub_model *model, const char *topic)
{
    const filterd_texts *filters = &model->info->spec->mqtt.topics;
    for (size_t i = 0; i < filters->count; i++)
        if (topic_name_stream(filters->items[i].text, topic, model->name, &self->stream))
            return true;
    return false;
}

static bool is_object(const char *payload, size_t size)
{
    while (size && (isspace((unsigned char)*payload) || *payload & 0x80)) /* or a byte-order mark */
        payload++, size--;
    return size && (*payload == '{' || *payload == '[');
}

/* Several models may share a topic. A message that lacks one's fields may be meant for another. */
static void take_message(connection *from, const char *topic, const char *payload, size_t size)
{
    mqtt_in *self = from->owner;
    bool object = is_object(payload, size), parsed = false, related = false;
    hub_model *unrelated = NULL;
    filterd_error error, unrelated_error;
    for (size_t i = 0; i < from->models.size / sizeof(void *); i++) {
        hub_model *model = ((hub_model **)from->models.data)[i];
        if (!name_stream(self, model, topic))
            continue;
        if (object && !parsed &&
            !(parsed = json_leaves_parse(&self->leaves, payload, size, &error))) {
            refuse(self, topic, model, RPC_BAD_VALUES, &error);
            return;
        }
        json_tick tick;
        const filterd_spec *spec = model->info->spec;
        rpc_code code = object ? json_tick_of_payload(&self->leaves, spec, &tick, &error)
                               : json_tick_of_bare(payload, size, spec, &tick, &error);
        related |= tick.related;
        if (!code) {
            submit(self, model, &tick);
        } else if (tick.related) {
            refuse(self, topic, model, code, &error);
        } else {
            unrelated = model;
            unrelated_error = error;
        }
    }
    if (unrelated && !related && name_stream(self, unrelated, topic))
        refuse(self, topic, unrelated, RPC_BAD_VALUES, &unrelated_error);
}

static bool is_own_output(const config *settings, const char *topic)
{
    size_t size = settings->mqtt_publish ? strlen(settings->mqtt_publish) : 0;
    return size && !strncmp(topic, settings->mqtt_publish, size) &&
           (!strncmp(topic + size, "/estimates/", 11) || !strncmp(topic + size, "/alarms/", 8));
}

/* The broker marks as retained only what it had before the subscription. An empty message clears
 * such a one. */
static void on_message(void *context, const struct mosquitto_message *message)
{
    connection *from = context;
    mqtt_in *self = from->owner;
    if (is_own_output(self->host->config, message->topic))
        return;
    char *kept = self->topics[++self->messages % RECENT_TOPICS];
    *(char *)mempcpy(kept, message->topic, strnlen(message->topic, NAMES_QUOTE_SIZE - 1)) = '\0';
    self->host->stats.bytes_in += (size_t)message->payloadlen;
    self->retained += message->retain;
    if (!message->retain && message->payloadlen)
        take_message(from, message->topic, message->payload, (size_t)message->payloadlen);
}

/* Old filters go first, since for a moment a gap is better than two copies. */
static void subscribe(connection *self)
{
    struct mosquitto *handle = mqtt_client_handle(self->client);
    if (!handle)
        return;
    for (const char *at = NULL; (at = topic_set_next(&self->asked, at));)
        if (!topic_set_has(&self->filters, at))
            mosquitto_unsubscribe(handle, NULL, at);
    for (const char *at = NULL; (at = topic_set_next(&self->filters, at));)
        if (!topic_set_has(&self->asked, at) && !mosquitto_subscribe(handle, NULL, at, self->timed))
            filterd_bytes_append(&self->unanswered, at, strlen(at) + 1);
    self->asked.size = 0;
    filterd_bytes_append(&self->asked, self->filters.data, self->filters.size);
}

static void on_connected(void *context)
{
    connection *self = context;
    self->asked.size = self->unanswered.size = 0;
    subscribe(self);
}

static void on_subscribed(void *context, bool granted)
{
    connection *self = context;
    const char *filter = topic_set_next(&self->unanswered, NULL);
    if (!filter)
        return;
    if (granted)
        log_info("mqtt: subscribed to %s", filter);
    else
        log_error("mqtt: the broker refuses a subscription to %s", filter);
    size_t size = strlen(filter) + 1;
    self->unanswered.size -= size;
    memmove(self->unanswered.data, filter + size, self->unanswered.size);
}

static void find_models(connection *self)
{
    self->models.size = self->filters.size = 0;
    for (hub_model *model = hub_models(self->owner->host->hub); model; model = model->hh.next) {
        const filterd_spec *spec =
            model->serving || (model->model && hub_model_is_away(model)) ? model->info->spec : NULL;
        if (!spec || !spec->mqtt.topics.count || (spec->json.time.text != NULL) != self->timed)
            continue;
        filterd_bytes_append(&self->models, &model, sizeof(void *));
        for (size_t i = 0; i < spec->mqtt.topics.count; i++)
            topic_set_add(&self->filters, spec->mqtt.topics.items[i].text);
    }
    subscribe(self);
}

static void on_model(void *context, const pubsub_event *event)
{
    (void)event;
    ((mqtt_in *)context)->models_changed = true;
}

/* While storage fails, timed readings are better left with the broker. */
static void on_turn(void *context)
{
    mqtt_in *self = context;
    server *host = self->host;
    bool leads = server_leads(host);
    for (connection *each = self->connections; each < self->connections + 2; each++) {
        if (self->models_changed)
            find_models(each);
        mqtt_client_update(each->client, leads && (!each->timed || each->filters.size),
                           !server_paused(host) && !hub_sender_is_full(host->hub, &self->sender) &&
                               !(each->timed && hub_failure(host->hub)));
    }
    self->models_changed = false;
}

static bool is_connected(const mqtt_in *self)
{
    const connection *timed = &self->connections[1];
    return mqtt_client_handle(self->connections[0].client) &&
           (!timed->filters.size || mqtt_client_handle(timed->client));
}

static void pack_stats(void *context, filterd_bytes *out)
{
    const mqtt_in *self = context;
    pack_map(out, 4);
    pack_key_bool(out, "connected", is_connected(self));
    pack_key_uint(out, "messages", self->messages);
    pack_key_uint(out, "retained", self->retained);
    pack_key_uint(out, "refused", self->refused);
}

static void write_metrics(void *context, filterd_bytes *out)
{
    const mqtt_in *self = context;
    prometheus_single(out, "mqtt_connected", "Whether this daemon takes messages from the broker.",
                      is_connected(self));
    prometheus_single(out, "mqtt_messages_total", "Messages received.", (double)self->messages);
    prometheus_single(out, "mqtt_retained_total", "Retained messages, which give no tick.",
                      (double)self->retained);
    prometheus_single(out, "mqtt_refused_total", "Bad payloads, and ticks that were refused.",
                      (double)self->refused);
}

static bool start(server *host, void **state, filterd_error *error)
{
    if (!host->config->mqtt) {
        for (const hub_model *model = hub_models(host->hub); model; model = model->hh.next)
            if (!host->backend.remote && model->serving && model->info->spec->mqtt.topics.count)
                log_warning("model %s names an MQTT topic, but there is no --mqtt", model->name);
        return true;
    }
    mqtt_in *self = *state = memory_new(1, sizeof *self);
    self->sender.done = on_outcome;
    self->sender.sends_once = true;
    self->host = host;
    self->budget.lines = LOG_LINES;
    for (size_t timed = 0; timed < 2; timed++) {
        connection *each = &self->connections[timed];
        mqtt_client_options options = {.purpose = timed ? "timed" : "live",
                                       .persistent = timed,
                                       .context = each,
                                       .connected = on_connected,
                                       .message = on_message,
                                       .subscribed = on_subscribed};
        *each = (connection){
            .owner = self, .timed = timed, .client = mqtt_client_new(host, &options, error)};
        if (!each->client)
            return false;
    }
    /* News of models goes to every subscriber, and no stream has a name of one token. */
    pubsub_subscriber subscriber = {
        .pattern = "none", .uncounted = true, .context = self, .event = on_model};
    self->model_news = pubsub_subscribe(hub_pubsub(host->hub), &subscriber, error);
    self->models_changed = true;
    self->hooks = (server_hooks){.context = self,
                                 .turn = on_turn,
                                 .stats_key = "mqtt",
                                 .stats = pack_stats,
                                 .metrics = write_metrics};
    server_attach(host, &self->hooks);
    on_turn(self);
    return true;
}

static void stop(void *state)
{
    mqtt_in *self = state;
    server_detach(self->host, &self->hooks);
    pubsub_unsubscribe(hub_pubsub(self->host->hub), self->model_news);
    for (size_t i = 0; i < COUNT_OF(self->connections); i++)
        mqtt_client_update(self->connections[i].client, false, false);
    self->host->backend.forget(&self->host->backend, &self->sender);
}

static void free_input(void *state)
{
    mqtt_in *self = state;
    for (connection *each = self->connections; each < self->connections + 2; each++) {
        mqtt_client_free(each->client);
        filterd_bytes_free(&each->models);
        filterd_bytes_free(&each->filters);
        filterd_bytes_free(&each->asked);
        filterd_bytes_free(&each->unanswered);
    }
    json_leaves_free(&self->leaves);
    filterd_bytes_free(&self->stream);
    free(self);
}

const server_service mqtt_input = {.start = start, .stop = stop, .free = free_input};
