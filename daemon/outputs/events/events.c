/* GET /events: clients that read topics as Server-Sent Events. */
#include <math.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/outputs/events/topic.h"
#include "daemon/services.h"
#include "daemon/web/http.h"

#define MAX_TOPICS 1024
#define LINGER (60 * DURATION_SECOND) /* how long a topic waits for its readers to come back */
#define MAX_EVERY 31536000            /* seconds: a year */
#define BLOCK_SIZE 16384
#define HEARTBEAT_MS 5000 /* a client that went away is noticed only when it is written to */

typedef struct events events;

typedef struct client {
    events *owner;
    http_request *request;
    topic *source;
    uint64_t number;      /* of the next event to read */
    filterd_bytes unsent; /* whole events, so that trimming the topic never cuts one */
    size_t sent;
    struct client *prev, *next;
} client;

struct events {
    server *host;
    server_hooks hooks;
    uv_timer_t heartbeat;
    topic *topics;
    size_t topic_count;
    client *clients;
    bool ending;
};

static void recount(events *self, topic *source, size_t bytes)
{
    self->host->stats.queued_bytes += bytes - source->counted;
    source->counted = bytes;
}

static void remove_topic(events *self, topic *source)
{
    recount(self, source, 0);
    DL_DELETE(self->topics, source);
    self->topic_count--;
    topic_free(source);
}

static void remove_deserted(events *self, int64_t since)
{
    for (topic *source = self->topics, *next; source; source = next) {
        next = source->next;
        if (source->readers == 0 && source->deserted <= since)
            remove_topic(self, source);
    }
}

/* Replies if it fails. */
static topic *find_topic(events *self, http_request *request, const topic_key *key)
{
    for (topic *source = self->topics; source; source = source->next)
        if (source->key.every == key->every && source->key.flags == key->flags &&
            strcmp(source->key.pattern, key->pattern) == 0)
            return source;
    if (self->topic_count == MAX_TOPICS)
        remove_deserted(self, clock_steady());
    if (self->topic_count == MAX_TOPICS) {
        http_fail(request, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_LIMIT,
                  "%d different topics are open, which is the most", MAX_TOPICS);
        return NULL;
    }
    filterd_error error;
    topic *source = topic_new(self->host, key, &error);
    if (!source) {
        http_fail(request, 0, RPC_BAD_NAME, "%s", error.message);
        return NULL;
    }
    DL_APPEND(self->topics, source);
    self->topic_count++;
    return source;
}

static ssize_t on_writable(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    client *reader = context;
    if (reader->sent == reader->unsent.size) {
        reader->sent = reader->unsent.size = 0;
        topic_read(reader->source, &reader->number, &reader->unsent);
    }
    size_t left = reader->unsent.size - reader->sent, size = left < room ? left : room;
    if (reader->unsent.failed || (left == 0 && reader->owner->ending))
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (left == 0) {
        http_suspend(reader->request);
        return 0;
    }
    memcpy(out, reader->unsent.data + reader->sent, size);
    reader->sent += size;
    reader->owner->host->stats.bytes_out += size;
    return (ssize_t)size;
}

static void on_release(http_request *request)
{
    client *reader = request->state;
    reader->source->readers--;
    reader->source->deserted = clock_steady();
    DL_DELETE(reader->owner->clients, reader);
    filterd_bytes_free(&reader->unsent);
    free(reader);
}

static bool read_flags(http_request *request, uint32_t *flags)
{
    const char *list = http_argument(request, "flags");
    while (list && *(list += strspn(list, ","))) {
        size_t size = strcspn(list, ",");
        unsigned bit = 0;
        while (bit < FILTERD_FLAG_COUNT && (strlen(filterd_flag_name(bit)) != size ||
                                            strncmp(filterd_flag_name(bit), list, size) != 0))
            bit++;
        if (bit == FILTERD_FLAG_COUNT) {
            http_fail(request, 0, RPC_BAD_PARAMS, "there is no flag '%.*s'", (int)size, list);
            return false;
        }
        *flags |= 1u << bit;
        list += size;
    }
    return true;
}

/* Finds the client's place. The opening id lets it resume even if no other follows. */
static void greet(client *reader)
{
    topic *source = reader->source;
    const char *id = http_header(reader->request, "Last-Event-ID");
    bool resumed = id && topic_after(source, id, &reader->number);
    if (!resumed)
        reader->number = topic_join(source);
    filterd_bytes_printf(&reader->unsent, "retry: 1000\n");
    if (id && !resumed)
        filterd_bytes_printf(&reader->unsent, "event: gap\ndata: {\"lost\":null}\n\n");
    topic_put_id(source, reader->number - 1, &reader->unsent);
    filterd_bytes_printf(&reader->unsent, "\n");
}

static void serve(http_request *request)
{
    events *self = request->service;
    const char *pattern = http_argument(request, "streams");
    topic_key key = {.pattern = pattern ? pattern : ">"};
    double every = 0;
    if (!http_number(request, "every", 0, MAX_EVERY, &every) || !read_flags(request, &key.flags))
        return;
    key.every = llround(every * DURATION_SECOND);
    hub_flush(self->host->hub);
    topic *source = find_topic(self, request, &key);
    if (!source)
        return;

    client *reader = memory_new(1, sizeof *reader);
    *reader = (client){.owner = self, .request = request, .source = source};
    source->readers++;
    DL_APPEND(self->clients, reader);
    request->state = reader;
    request->release = on_release;
    greet(reader);
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_SIZE, on_writable, reader, NULL);
    if (response) /* or nginx would hold events back */
        MHD_add_response_header(response, "X-Accel-Buffering", "no");
    http_send(request, MHD_HTTP_OK, "text/event-stream", response);
}

/* Wakes the clients that have something to read. */
static void on_turn(void *context)
{
    events *self = context;
    for (topic *source = self->topics; source; source = source->next)
        source->slowest = source->end;
    for (client *reader = self->clients; reader; reader = reader->next) {
        topic *source = reader->source;
        if (reader->number < source->end)
            http_resume(reader->request);
        if (reader->number < source->slowest)
            source->slowest = reader->number;
    }
    for (topic *source = self->topics; source; source = source->next) {
        topic_trim(source, source->slowest);
        recount(self, source, topic_backlog(source, source->slowest));
    }
}

static void on_heartbeat(uv_timer_t *timer)
{
    events *self = timer->data;
    for (client *reader = self->clients; reader; reader = reader->next)
        if (reader->request->suspended) {
            filterd_bytes_printf(&reader->unsent, ": heartbeat\n\n");
            http_resume(reader->request);
        }
    remove_deserted(self, clock_steady() - LINGER);
}

static bool start(server *host, void **state, filterd_error *error)
{
    (void)error;
    events *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    self->hooks = (server_hooks){.context = self, .turn = on_turn};
    server_attach(host, &self->hooks);
    uv_timer_init(host->loop, &self->heartbeat);
    self->heartbeat.data = self;
    uv_timer_start(&self->heartbeat, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
    return true;
}

static void free_events(void *state)
{
    remove_deserted(state, INT64_MAX);
    free(state);
}

/* As the port stops, each client gets what is left and then the end. */
static void stop(void *state)
{
    events *self = state;
    self->ending = true;
    server_detach(self->host, &self->hooks);
    uv_timer_stop(&self->heartbeat);
}

static const http_route routes[] = {{"/events", false, ACCESS_READ, serve}, {0}};

const server_service events_output = {
    .start = start, .stop = stop, .free = free_events, .routes = routes};
