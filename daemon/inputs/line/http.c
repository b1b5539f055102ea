/* POST /write. A body is taken whole before any of it counts, so that a client may safely send
 * again one that was too large or was cut off. It is then submitted a slice in each turn of the
 * loop. */
#include <stdlib.h>
#include <strings.h>
#include <utlist.h>
#define ZLIB_CONST
#include <zlib.h>

#include "core/base/memory.h"
#include "daemon/inputs/line/points.h"
#include "daemon/inputs/line/service.h"
#include "daemon/web/http.h"

#define SLICE 65536 /* about a millisecond's work */
#define GZIP_WINDOW (MAX_WBITS + 16)

typedef enum {
    UPLOAD_ARRIVING,
    UPLOAD_FILTERING,
    UPLOAD_SYNCING,
    UPLOAD_DONE
} upload_phase;

typedef struct uploads uploads;

typedef struct upload {
    point_sink sink;
    uploads *owner;
    http_request *request; /* NULL once it is over, while a sync still points here */
    upload_phase phase;
    line_reader *reader;
    filterd_bytes body;
    size_t taken;
    bool gzip, gzip_ended;
    z_stream inflater;

    size_t refused; /* ticks; `first` is the one with the lowest line */
    rpc_code first_code;
    filterd_error first;
    unsigned status; /* not 0: the whole request failed with `code` and `failure` */
    rpc_code code;
    filterd_error failure;
    struct upload *prev, *next;
} upload;

struct uploads {
    server *host;
    server_hooks hooks;
    uv_idle_t idle;
    upload *all;
    size_t held; /* bytes of all bodies */
    bool ending;
};

static void fail(upload *job, unsigned status, rpc_code code, const char *cause)
{
    if (job->status)
        return;
    job->status = status;
    job->code = code;
    filterd_error_set(&job->failure, 0, "%s", cause);
}

static void drop_body(upload *job)
{
    job->owner->held -= job->body.size;
    filterd_bytes_free(&job->body);
    job->body = (filterd_bytes){0};
}

static void on_refused(point_sink *sink, int line, rpc_code code, const char *cause)
{
    upload *job = (upload *)sink;
    if (code == RPC_STORAGE || code == RPC_UNAVAILABLE || code == RPC_MEMORY) {
        fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, code, cause);
    } else if (code != RPC_SAME_TIME && (job->refused++ == 0 || line < job->first.line)) {
        job->first_code = code;
        filterd_error_set(&job->first, line, "%s", cause);
    }
}

static void keep(upload *job, const void *data, size_t size)
{
    const config *settings = job->owner->host->config;
    if (job->body.size + size > settings->max_body) {
        filterd_error error;
        filterd_error_set(&error, 0, "the body is larger than max_body, %zu bytes",
                          settings->max_body);
        fail(job, MHD_HTTP_CONTENT_TOO_LARGE, RPC_LIMIT, error.message);
    } else if (job->owner->held - job->body.size > settings->max_queue_total ||
               !filterd_bytes_reserve(&job->body, size)) {
        fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_LIMIT,
             "other writes in progress have passed max_queue_total");
    } else {
        filterd_bytes_append(&job->body, data, size);
        job->owner->held += size;
    }
}

static void keep_inflated(upload *job, const char *data, size_t size)
{
    z_stream *zip = &job->inflater;
    zip->next_in = (const Bytef *)data;
    zip->avail_in = (uInt)size;
    do {
        Bytef plain[SLICE];
        if (job->gzip_ended) /* gzip members may follow one another */
            inflateReset(zip);
        zip->next_out = plain;
        zip->avail_out = sizeof plain;
        int status = inflate(zip, Z_NO_FLUSH);
        job->gzip_ended = status == Z_STREAM_END;
        if (status == Z_OK || status == Z_STREAM_END)
            keep(job, plain, sizeof plain - zip->avail_out);
        else if (status != Z_BUF_ERROR)
            fail(job, MHD_HTTP_BAD_REQUEST, RPC_MALFORMED, "the body is not valid gzip");
    } while (!job->status && (zip->avail_in > 0 || (zip->avail_out == 0 && !job->gzip_ended)));
}

/* After a failure the rest is read and thrown away, since clients listen only once it is sent. */
static void on_body(http_request *request, const char *data, size_t size)
{
    upload *job = request->state;
    if (job->status)
        drop_body(job);
    else if (job->gzip)
        keep_inflated(job, data, size);
    else
        keep(job, data, size);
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
        fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, code, cause);
    job->phase = UPLOAD_DONE;
    http_resume(job->request);
}

static void filter_slice(upload *job)
{
    size_t left = job->body.size - job->taken, size = left < SLICE ? left : SLICE;
    if (size > 0 && !line_reader_push(job->reader, job->body.data + job->taken, size))
        fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_MEMORY, "out of memory");
    else
        points_submit(&job->sink, job->reader, size == left ? LINE_ENDED : LINE_FLOWING);
    job->taken += size;
    if (size < left && !job->status)
        return;
    drop_body(job);
    job->phase = UPLOAD_SYNCING;
    server *host = job->owner->host;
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
        if (job->phase == UPLOAD_FILTERING) {
            filter_slice(job);
            uv_idle_start(idle, on_idle);
        }
}

static void on_pressure(void *context, bool paused)
{
    if (!paused)
        uv_idle_start(&((uploads *)context)->idle, on_idle);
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
    if (job->phase == UPLOAD_ARRIVING && job->gzip && !job->gzip_ended)
        fail(job, MHD_HTTP_BAD_REQUEST, RPC_MALFORMED, "the gzip body ends too soon");
    if (job->phase != UPLOAD_DONE && job->owner->ending)
        fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_UNAVAILABLE, "the daemon is stopping");
    if (job->status || job->phase == UPLOAD_DONE) {
        reply(request, job);
        return;
    }
    job->phase = UPLOAD_FILTERING;
    http_suspend(request);
    uv_idle_start(&job->owner->idle, on_idle);
}

static void on_release(http_request *request)
{
    upload *job = request->state;
    points_finish(&job->sink);
    drop_body(job);
    line_reader_free(job->reader);
    if (job->gzip)
        inflateEnd(&job->inflater);
    DL_DELETE(job->owner->all, job);
    job->request = NULL;
    if (job->phase != UPLOAD_SYNCING)
        free(job);
}

static void choose_decoding(upload *job, const char *encoding)
{
    if (!encoding || strcasecmp(encoding, "identity") == 0)
        return;
    if (strcasecmp(encoding, "gzip") != 0)
        fail(job, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, RPC_UNSUPPORTED,
             "Content-Encoding must be gzip or identity");
    else if (inflateInit2(&job->inflater, GZIP_WINDOW) != Z_OK)
        fail(job, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_MEMORY, "out of memory");
    else
        job->gzip = true;
}

static void serve(http_request *request)
{
    const char *precision = http_argument(request, "precision");
    int64_t unit = precision ? line_precision(precision) : 1;
    upload *job = memory_new(1, sizeof *job);
    points_init(&job->sink, request->host);
    job->sink.refused = on_refused;
    job->owner = request->service;
    job->request = request;
    job->reader = line_reader_new(unit);
    DL_APPEND(job->owner->all, job);
    request->state = job;
    request->body = on_body;
    request->complete = on_complete;
    request->release = on_release;
    if (unit == 0)
        fail(job, MHD_HTTP_BAD_REQUEST, RPC_BAD_PARAMS,
             "precision must be one of n, ns, u, us, ms, s, m and h");
    choose_decoding(job, http_header(request, "Content-Encoding"));
}

static bool start(server *host, void **state, filterd_error *error)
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

/* By now the port has stopped, and so has released every request. */
static void on_closed(uv_handle_t *idle)
{
    free(idle->data);
}

/* Bodies that have arrived still count. */
static void stop(void *state)
{
    uploads *self = state;
    self->ending = true;
    for (upload *job = self->all; job; job = job->next)
        while (job->phase == UPLOAD_FILTERING)
            filter_slice(job);
    server_detach(self->host, &self->hooks);
    uv_close((uv_handle_t *)&self->idle, on_closed);
}

static const http_route routes[] = {
    {"/write", true, ACCESS_WRITE, serve},
    {"/api/v2/write", true, ACCESS_WRITE, serve},
    {0},
};

const server_service line_http_input = {.start = start, .stop = stop, .routes = routes};
