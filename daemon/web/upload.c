#include "daemon/web/upload.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/web/body.h"

#define SLICE 65536 /* bytes to unpack: about a millisecond's work */

typedef enum {
    UPLOAD_ARRIVING,
    UPLOAD_SUBMITTING,
    UPLOAD_SYNCING,
    UPLOAD_DONE
} upload_phase;

typedef struct uploads uploads;

struct upload {
    uploads *owner;
    http_request *request; /* NULL once it is over, while a sync still points here */
    upload_phase phase;
    const upload_format *format;
    void *reader;
    const hub_sender *sender;
    http_body *body; /* NULL once it is of no more use */
    size_t held;     /* its share of the owner's */

    rpc_code held_back; /* so that no line overtakes one that the client will send again */

    size_t refused; /* ticks; `first` is the one with the lowest line */
    rpc_code first_code;
    filterd_error first;
    unsigned status; /* not 0: the whole request failed with `code` and `failure` */
    rpc_code code;
    filterd_error failure;
    struct upload *prev, *next;
};

struct uploads {
    server *host;
    server_hooks hooks;
    uv_idle_t idle;
    upload *all;
    size_t held; /* bytes of all bodies */
    bool ending;
};

void upload_fail(upload *job, unsigned status, rpc_code code, const char *cause)
{
    if (job->status)
        return;
    job->status = status;
    job->code = code;
    filterd_error_set(&job->failure, 0, "%s", cause);
}

static void drop_body(upload *job)
{
    if (job->body)
        body_free(job->body);
    job->body = NULL;
    job->owner->held -= job->held;
    job->held = 0;
}

/* Takes the result of a call on the body, and counts what that holds now. */
static void check_body(upload *job, rpc_code code, const filterd_error *error)
{
    uploads *all = job->owner;
    if (code)
        upload_fail(job,
                    code == RPC_LIMIT         ? MHD_HTTP_CONTENT_TOO_LARGE
                    : code == RPC_UNSUPPORTED ? MHD_HTTP_UNSUPPORTED_MEDIA_TYPE
                    : code == RPC_MALFORMED   ? MHD_HTTP_BAD_REQUEST
                                              : MHD_HTTP_SERVICE_UNAVAILABLE,
                    code, error->message);
    else if (all->held - job->held > all->host->config->max_queue_total)
        upload_fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_LIMIT,
                    "other writes in progress have passed max_queue_total");
    all->held += body_held(job->body) - job->held;
    job->held = body_held(job->body);
}

void upload_refuse(upload *job, int line, rpc_code code, const char *cause)
{
    if (rpc_code_may_pass(code)) {
        job->held_back = code;
        upload_fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, code, cause);
    } else if (job->refused++ == 0 || line < job->first.line) {
        job->first_code = code;
        filterd_error_set(&job->first, line, "%s", cause);
    }
}

/* After a failure the rest is read and thrown away, since clients listen only once it is sent. */
static void on_body(http_request *request, const char *data, size_t size)
{
    upload *job = request->state;
    filterd_error error;
    if (job->status)
        drop_body(job);
    else
        check_body(job, body_add(job->body, data, size, &error), &error);
}

static void on_synced(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    upload *job = context;
    if (!job->request) {
        free(job);
        return;
    }
    if (cause)
        upload_fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, code, cause);
    job->phase = UPLOAD_DONE;
    http_resume(job->request);
}

static void submit_some(upload *job)
{
    filterd_error error;
    if (!body_text(job->body))
        check_body(job, body_decode(job->body, SLICE, &error), &error);
    /* At a stop the loop turns no more, so nothing would ease a sender that is full. */
    int64_t deadline = job->owner->ending ? INT64_MAX : clock_steady() + SERVER_SLICE;
    bool ended = !job->status && body_text(job->body) &&
                 job->format->submit(job->reader, body_text(job->body), deadline);
    if (ended || job->status)
        drop_body(job);
}

/* Whether its ticks wait for busy streams, and it can do nothing until it is eased. */
static bool must_wait(const upload *job)
{
    return job->body ? hub_sender_is_full(job->owner->host->hub, job->sender)
                     : job->sender->waiting > 0;
}

static void advance(upload *job)
{
    server *host = job->owner->host;
    if (job->body)
        submit_some(job);
    if (job->body)
        return;
    hub_flush(host->hub);
    if (must_wait(job))
        return;
    job->phase = UPLOAD_SYNCING;
    if (host->backend.remote) /* there a settled tick is safe, and a cursor would cost more */
        host->backend.settle(&host->backend, NULL, 0, on_synced, job);
    else
        host->backend.sync(&host->backend, on_synced, job);
}

static void on_idle(uv_idle_t *idle)
{
    uploads *self = idle->data;
    uv_idle_stop(idle);
    for (upload *job = self->all; job && !server_paused(self->host); job = job->next)
        if (job->phase == UPLOAD_SUBMITTING && !must_wait(job)) {
            advance(job);
            uv_idle_start(idle, on_idle);
        }
}

static void go_on(void *context)
{
    uv_idle_start(&((uploads *)context)->idle, on_idle);
}

static void on_pressure(void *context, bool paused)
{
    if (!paused)
        go_on(context);
}

static void reply(http_request *request, const upload *job)
{
    if (job->status) {
        http_fail(request, job->status, job->code, "%s", job->failure.message);
    } else if (job->refused) { /* InfluxDB's words, by which Telegraf knows not to send it again */
        http_fail(request, MHD_HTTP_BAD_REQUEST, job->first_code,
                  "partial write: line %d: %s (%zu refused; any other lines were taken)",
                  job->first.line, job->first.message, job->refused);
    } else {
        http_reply(request, MHD_HTTP_NO_CONTENT, NULL, &(filterd_bytes){0});
    }
}

static void on_complete(http_request *request)
{
    upload *job = request->state;
    if (job->phase != UPLOAD_DONE && job->owner->ending)
        upload_fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_UNAVAILABLE, "the daemon is stopping");
    if (job->status || job->phase == UPLOAD_DONE) {
        reply(request, job);
        return;
    }
    job->phase = UPLOAD_SUBMITTING;
    http_suspend(request);
    uv_idle_start(&job->owner->idle, on_idle);
}

static void on_release(http_request *request)
{
    upload *job = request->state;
    job->format->free(job->reader);
    drop_body(job);
    DL_DELETE(job->owner->all, job);
    job->request = NULL;
    if (job->phase != UPLOAD_SYNCING)
        free(job);
}

upload *upload_begin(http_request *request, const upload_format *format, void *reader,
                     hub_sender *sender)
{
    upload *job = memory_new(1, sizeof *job);
    *job =
        (upload){.owner = request->service, .request = request, .format = format, .reader = reader};
    job->sender = sender;
    sender->held = &job->held_back;
    sender->eased = go_on;
    sender->owner = job->owner;
    DL_APPEND(job->owner->all, job);
    request->state = job;
    request->body = on_body;
    request->complete = on_complete;
    request->release = on_release;
    filterd_error error;
    job->body = body_new(request->host->config->max_body);
    check_body(job, body_set_encoding(job->body, http_header(request, "Content-Encoding"), &error),
               &error);
    return job;
}

bool uploads_start(server *host, void **state, filterd_error *error)
{
    (void)error;
    uploads *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    self->hooks = (server_hooks){.context = self, .pressure = on_pressure};
    server_attach(host, &self->hooks);
    uv_idle_init(host->loop, &self->idle);
    self->idle.data = self;
    return true;
}

/* Bodies that have arrived still count. */
void uploads_stop(void *state)
{
    uploads *self = state;
    self->ending = true;
    for (upload *job = self->all; job; job = job->next)
        while (job->phase == UPLOAD_SUBMITTING)
            advance(job);
    server_detach(self->host, &self->hooks);
    uv_idle_stop(&self->idle);
}
