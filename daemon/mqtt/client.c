#include "daemon/mqtt/client.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/base/arena.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"

#define KEEPALIVE_SECONDS 30
#define RETRY_FIRST_MS 100
#define RETRY_LONGEST_MS 5000
#define DIAL_POLL_MS 10
#define UPKEEP_MS 1000
#define READ_TIME (DURATION_SECOND / 1000) /* before the loop's other work gets its turn */

typedef enum {
    CLIENT_IDLE,
    CLIENT_WAITING,
    CLIENT_DIALLING, /* the handle is the thread's */
    CLIENT_GREETING, /* TLS, and the broker's answer to CONNECT */
    CLIENT_CONNECTED
} client_phase;

struct mqtt_client {
    uv_loop_t *loop;
    mqtt_client_options options;
    arena *pool;
    const char *host, *label; /* the latter, for the log, has no secret in it */
    int port;
    struct mosquitto *handle;
    atomic_int owners; /* 2 while the thread dials. The last to let go frees all */

    client_phase phase;
    bool wanted, reading;
    uv_timer_t timer;
    uint64_t retry_ms, connected_ms;
    int dial_status;
    char cause[256], logged[256]; /* of the present failure, and of the last in the log */

    /* libmosquitto closes its socket without warning, so libuv watches a copy. */
    uv_poll_t *poll;
    int fd, events;
};

static void on_timer(uv_timer_t *timer);

static void set_cause(mqtt_client *self, const char *cause)
{
    if (!*self->cause)
        snprintf(self->cause, sizeof self->cause, "%.*s", (int)strcspn(cause, "\n"), cause);
    size_t size = strlen(self->cause);
    if (size && self->cause[size - 1] == '.')
        self->cause[size - 1] = '\0';
}

/* libmosquitto says what is wrong with a certificate only in its log. */
static void on_log(struct mosquitto *handle, void *context, int level, const char *text)
{
    (void)handle;
    if (level == MOSQ_LOG_ERR)
        set_cause(context, text);
}

static void on_connect(struct mosquitto *handle, void *context, int refusal)
{
    mqtt_client *self = context;
    if (refusal) {
        set_cause(self, mosquitto_connack_string(refusal));
        return;
    }
    mosquitto_log_callback_set(handle, NULL); /* or it would format a line for each message */
    log_info("%s: connected", self->label);
    self->phase = CLIENT_CONNECTED;
    self->connected_ms = uv_now(self->loop);
    *self->logged = '\0';
    if (self->options.connected)
        self->options.connected(self->options.context);
}

static void on_message(struct mosquitto *handle, void *context,
                       const struct mosquitto_message *message)
{
    (void)handle;
    const mqtt_client *self = context;
    if (self->options.message)
        self->options.message(self->options.context, message);
    errno = 0; /* see read_packets */
}

static void on_subscribe(struct mosquitto *handle, void *context, int id, int count, const int *qos)
{
    (void)handle, (void)id;
    const mqtt_client *self = context;
    if (self->options.subscribed)
        self->options.subscribed(self->options.context, count > 0 && qos[0] <= 2);
}

static void on_publish(struct mosquitto *handle, void *context, int id)
{
    (void)handle, (void)id;
    const mqtt_client *self = context;
    if (self->options.published)
        self->options.published(self->options.context);
}

static void free_handle(uv_handle_t *poll)
{
    free(poll);
}

static void hang_up(mqtt_client *self)
{
    if (self->poll) {
        uv_close((uv_handle_t *)self->poll, free_handle);
        shutdown(self->fd, SHUT_RDWR);
        close(self->fd);
    }
    self->poll = NULL;
    self->events = 0;
}

/* Call it straight after libmosquitto fails, since MOSQ_ERR_ERRNO's cause is in errno. */
static void fail(mqtt_client *self, int status)
{
    set_cause(self, mosquitto_strerror(status));
    if (strcmp(self->cause, self->logged) != 0)
        log_limited("%s: %s; trying again", self->label, self->cause);
    memcpy(self->logged, self->cause, sizeof self->logged);
    /* A broker that accepts and closes at once is backed off from like one that refuses. */
    if (self->phase == CLIENT_CONNECTED &&
        uv_now(self->loop) - self->connected_ms > RETRY_LONGEST_MS)
        self->retry_ms = RETRY_FIRST_MS;
    hang_up(self);
    self->phase = CLIENT_WAITING;
    uv_timer_start(&self->timer, on_timer, self->retry_ms, 0);
    self->retry_ms = self->retry_ms * 2 < RETRY_LONGEST_MS ? self->retry_ms * 2 : RETRY_LONGEST_MS;
}

/* A call reads one packet, and only errno tells that there was none. */
static int read_packets(mqtt_client *self)
{
    int64_t deadline = clock_steady() + READ_TIME;
    for (;;) {
        errno = 0;
        int status = mosquitto_loop_read(self->handle, 1);
        if (status || errno == EAGAIN)
            return status;
        if (clock_steady() > deadline) { /* what TLS has buffered would not wake the loop */
            uv_timer_start(&self->timer, on_timer, 1, UPKEEP_MS);
            return status;
        }
    }
}

static void on_poll(uv_poll_t *poll, int poll_status, int events)
{
    mqtt_client *self = poll->data;
    int status = events == UV_WRITABLE ? MOSQ_ERR_SUCCESS : read_packets(self);
    if (!status && mosquitto_want_write(self->handle))
        status = mosquitto_loop_write(self->handle, 1);
    if (status || poll_status < 0)
        fail(self, status ? status : MOSQ_ERR_CONN_LOST);
}

/* Runs in a thread. mosquitto_connect_async would not block, but tries only a host's first address.
 */
static void *dial(void *context)
{
    mqtt_client *self = context;
    self->dial_status = mosquitto_connect(self->handle, self->host, self->port, KEEPALIVE_SECONDS);
    if (self->dial_status)
        set_cause(self, mosquitto_strerror(self->dial_status));
    mqtt_client_free(self);
    return NULL;
}

static void begin_dialling(mqtt_client *self)
{
    *self->cause = '\0';
    self->phase = CLIENT_DIALLING;
    mosquitto_log_callback_set(self->handle, on_log);
    atomic_store(&self->owners, 2);
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, dial, self);
    if (failure) {
        atomic_store(&self->owners, 1);
        errno = failure;
        fail(self, MOSQ_ERR_ERRNO);
        return;
    }
    pthread_detach(thread);
    uv_timer_start(&self->timer, on_timer, DIAL_POLL_MS, DIAL_POLL_MS);
}

static void end_dialling(mqtt_client *self)
{
    self->fd = self->dial_status ? -1 : fcntl(mosquitto_socket(self->handle), F_DUPFD_CLOEXEC, 0);
    if (self->fd < 0) {
        fail(self, MOSQ_ERR_ERRNO);
        return;
    }
    self->poll = memory_new(1, sizeof *self->poll);
    uv_poll_init(self->loop, self->poll, self->fd);
    self->poll->data = self;
    self->phase = CLIENT_GREETING;
    uv_timer_start(&self->timer, on_timer, UPKEEP_MS, UPKEEP_MS);
}

static void on_timer(uv_timer_t *timer)
{
    mqtt_client *self = timer->data;
    if (self->phase == CLIENT_WAITING) {
        begin_dialling(self);
    } else if (self->phase == CLIENT_DIALLING) {
        if (atomic_load(&self->owners) == 1)
            end_dialling(self);
    } else {
        int status = self->reading ? read_packets(self) : MOSQ_ERR_SUCCESS;
        if (!status)
            status = mosquitto_loop_misc(self->handle);
        if (status || mosquitto_socket(self->handle) < 0)
            fail(self, status ? status : MOSQ_ERR_KEEPALIVE);
    }
}

static void set_wanted(mqtt_client *self, bool wanted)
{
    self->wanted = wanted;
    if (self->phase == CLIENT_CONNECTED)
        mosquitto_disconnect(self->handle);
    hang_up(self);
    if (self->phase != CLIENT_DIALLING)
        self->phase = wanted ? CLIENT_WAITING : CLIENT_IDLE;
    if (wanted)
        uv_timer_start(&self->timer, on_timer, 0, DIAL_POLL_MS);
    else
        uv_timer_stop(&self->timer);
}

void mqtt_client_update(mqtt_client *self, bool wanted, bool reading)
{
    if (wanted != self->wanted)
        set_wanted(self, wanted);
    self->reading = reading;
    if (!self->poll)
        return;
    /* During the TLS handshake CONNECT is queued but cannot go, so polling to write would spin. */
    bool writing = self->phase == CLIENT_CONNECTED && mosquitto_want_write(self->handle);
    int events = (reading ? UV_READABLE : 0) | (writing ? UV_WRITABLE : 0);
    if (events != self->events)
        uv_poll_start(self->poll, events, on_poll);
    self->events = events;
}

struct mosquitto *mqtt_client_handle(const mqtt_client *self)
{
    return self->phase == CLIENT_CONNECTED ? self->handle : NULL;
}

/* NULL if the URL has none. */
static const char *url_part(mqtt_client *self, CURLU *url, CURLUPart which)
{
    char *part = NULL;
    curl_url_get(url, which, &part, which == CURLUPART_PORT ? 0 : CURLU_URLDECODE);
    const char *copy = part ? arena_strdup(self->pool, part) : NULL;
    curl_free(part);
    return copy;
}

/* A client id that is the same after a restart, so that the broker keeps the session. NULL if the
 * streams would not survive one either. */
static const char *lasting_name(mqtt_client *self, const config *settings)
{
    if (settings->mqtt_client || (!settings->nats && !settings->data))
        return settings->mqtt_client;
    char machine[HOST_NAME_MAX + 1] = "", path[PATH_MAX] = "";
    const char *origin = settings->nats_prefix;
    if (!settings->nats && !gethostname(machine, HOST_NAME_MAX) && realpath(settings->data, path))
        origin = arena_printf(self->pool, "%s:%s", machine, path);
    return arena_printf(self->pool, "filterd-%08" PRIx32, XXH32(origin, strlen(origin), 0));
}

static void make_handle(mqtt_client *self, const config *settings)
{
    const char *name = settings->mqtt_client;
    if (self->options.persistent)
        name = lasting_name(self, settings);
    bool clean = !name || !self->options.persistent;
    uint32_t random = 0;
    uv_random(NULL, NULL, &random, sizeof random, 0, NULL);
    if (!name)
        name = arena_printf(self->pool, "filterd-%08" PRIx32, random);
    mosquitto_lib_init();
    self->handle =
        mosquitto_new(arena_printf(self->pool, "%s-%s", name, self->options.purpose), clean, self);
}

static bool set_tls(mqtt_client *self, const config *settings, filterd_error *error)
{
    if (!settings->mqtt_cert != !settings->mqtt_key)
        return filterd_fail(error, 0, "mqtt_cert and mqtt_key go together");
    const char *files[] = {settings->mqtt_ca, settings->mqtt_cert, settings->mqtt_key};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (files[i] && access(files[i], R_OK))
            return filterd_fail(error, 0, "mqtt: cannot read %s: %s", files[i], strerror(errno));
    int status = mosquitto_tls_set(self->handle, files[0], files[0] ? NULL : "/etc/ssl/certs",
                                   files[1], files[2], NULL);
    return !status || filterd_fail(error, 0, "mqtt: TLS: %s", mosquitto_strerror(status));
}

static bool configure(mqtt_client *self, const config *settings, CURLU *url, filterd_error *error)
{
    bool parsed = !curl_url_set(url, CURLUPART_URL, settings->mqtt, CURLU_NON_SUPPORT_SCHEME);
    const char *scheme = parsed ? url_part(self, url, CURLUPART_SCHEME) : NULL;
    const char *host = url_part(self, url, CURLUPART_HOST);
    const char *port = url_part(self, url, CURLUPART_PORT);
    const char *path = url_part(self, url, CURLUPART_PATH);
    bool tls = scheme && strcmp(scheme, "mqtts") == 0;
    if (!scheme || !host || (!tls && strcmp(scheme, "mqtt") != 0) || (path && strlen(path) > 1))
        return filterd_fail(error, 0, "mqtt: expected mqtt://HOST:PORT or mqtts://HOST:PORT");
    if (!tls && (settings->mqtt_ca || settings->mqtt_cert || settings->mqtt_key))
        return filterd_fail(error, 0, "mqtt_ca, mqtt_cert and mqtt_key need an mqtts:// address");
    self->port = port ? (int)strtol(port, NULL, 10) : tls ? 8883 : 1883;
    self->host =
        *host == '[' ? arena_printf(self->pool, "%.*s", (int)strlen(host) - 2, host + 1) : host;
    self->label =
        arena_printf(self->pool, "mqtt: %s:%d (%s)", host, self->port, self->options.purpose);
    make_handle(self, settings);
    if (!self->handle)
        return filterd_fail(error, 0, "mqtt_client: %s", strerror(errno));
    const char *user = settings->mqtt_user, *password = settings->mqtt_password;
    if (mosquitto_username_pw_set(self->handle, user ? user : url_part(self, url, CURLUPART_USER),
                                  password ? password : url_part(self, url, CURLUPART_PASSWORD)))
        return filterd_fail(error, 0, "mqtt_password needs an mqtt_user, in UTF-8");
    mosquitto_int_option(self->handle, MOSQ_OPT_TCP_NODELAY, 1);
    mosquitto_connect_callback_set(self->handle, on_connect);
    mosquitto_message_callback_set(self->handle, on_message);
    mosquitto_subscribe_callback_set(self->handle, on_subscribe);
    mosquitto_publish_callback_set(self->handle, on_publish);
    return !tls || set_tls(self, settings, error);
}

mqtt_client *mqtt_client_new(server *host, const mqtt_client_options *options, filterd_error *error)
{
    mqtt_client *self = memory_new(1, sizeof *self);
    *self = (mqtt_client){.loop = host->loop,
                          .options = *options,
                          .pool = arena_new(),
                          .owners = 1,
                          .retry_ms = RETRY_FIRST_MS};
    CURLU *url = curl_url();
    bool ok = configure(self, host->config, url, error);
    curl_url_cleanup(url);
    if (!ok) {
        mqtt_client_free(self);
        return NULL;
    }
    uv_timer_init(host->loop, &self->timer);
    self->timer.data = self;
    return self;
}

void mqtt_client_free(mqtt_client *self)
{
    if (!self || atomic_fetch_sub(&self->owners, 1) > 1)
        return;
    mosquitto_destroy(self->handle);
    arena_free(self->pool);
    free(self);
}
