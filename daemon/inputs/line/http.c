/* POST /write. */
#include "daemon/inputs/line/points.h"
#include "daemon/services.h"
#include "daemon/web/upload.h"

#define PIECE 65536 /* about a millisecond's work */

typedef struct {
    point_sink sink; /* first, so that it can be cast back */
    upload *job;
    line_reader *reader;
    size_t taken; /* bytes of the body */
    bool busy;    /* the reader has lines of the last piece left */
} line_upload;

static void on_refused(point_sink *sink, int line, rpc_code code, const char *cause)
{
    upload_refuse(((line_upload *)sink)->job, line, code, cause);
}

static bool submit(void *context, const filterd_bytes *text, int64_t deadline)
{
    line_upload *self = context;
    size_t left = text->size - self->taken, size = self->busy ? 0 : left < PIECE ? left : PIECE;
    if (size > 0 && !line_reader_push(self->reader, text->data + self->taken, size)) {
        upload_refuse(self->job, 0, RPC_MEMORY, "out of memory");
        return true;
    }
    self->taken += size;
    self->busy = !points_submit(&self->sink, self->reader, size == left ? LINE_ENDED : LINE_FLOWING,
                                deadline);
    return size == left && !self->busy;
}

static void free_upload(void *context)
{
    line_upload *self = context;
    points_finish(&self->sink);
    line_reader_free(self->reader);
    free(self);
}

static void serve(http_request *request)
{
    static const upload_format format = {submit, free_upload};
    const char *precision = http_argument(request, "precision");
    int64_t unit = precision ? line_precision(precision) : 1;
    line_upload *self = memory_new(1, sizeof *self);
    points_init(&self->sink, request->host);
    self->sink.refused = on_refused;
    self->sink.guess_unit = !precision;
    self->reader = line_reader_new(unit);
    self->job = upload_begin(request, &format, self, &self->sink.sender);
    if (unit == 0)
        upload_fail(self->job, MHD_HTTP_BAD_REQUEST, RPC_BAD_PARAMS,
                    "precision must be one of n, ns, u, us, ms, s, m and h");
}

static const http_route routes[] = {
    {"/write", true, ACCESS_WRITE, serve},
    {"/api/v2/write", true, ACCESS_WRITE, serve},
    {0},
};

const server_service line_http_input = {
    .start = uploads_start, .stop = uploads_stop, .free = free, .routes = routes};
