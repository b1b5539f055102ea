#include <ctype.h>

#include "daemon/services.h"
#include "daemon/web/upload.h"
#include "proto/json/tick.h"

typedef struct {
    hub_sender sender; /* first, so that it can be cast back */
    server *host;
    upload *job;
    json_leaves leaves;
    size_t taken; /* bytes of the body */
    int line;
} json_upload;

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    filterd_error error;
    if (hub_outcome_is_news(outcome, &error))
        upload_refuse(((json_upload *)sender)->job, (int)outcome->tag, outcome->code,
                      error.message);
}

/* Sets *name once the line has given one. */
static rpc_code submit_line(json_upload *self, const char *text, size_t size, const char **name,
                            filterd_error *error)
{
    if (!json_leaves_parse(&self->leaves, text, size, error))
        return RPC_BAD_LINE;
    const char *stream = *name = json_leaves_find(&self->leaves, "stream");
    if (!stream)
        return rpc_fail(error, RPC_BAD_NAME, "it has no `stream`, such as \"temp.a\"");
    hub_model *model;
    json_tick read;
    rpc_code code = hub_model_of(self->host->hub, stream, strlen(stream), &model, error);
    if (code || (code = json_tick_of_line(&self->leaves, model->info->spec, &read, error)))
        return code;
    hub_tick tick = {.stream = stream,
                     .stream_size = strlen(stream),
                     .t = read.timed ? read.t : RPC_NOW,
                     .values = read.values,
                     .value_count = (uint32_t)model->info->fields,
                     .id = read.timed ? &STREAM_POINT_ID : NULL,
                     .sender = &self->sender,
                     .tag = (uint64_t)self->line};
    server_submit(self->host, &tick, 1);
    return RPC_OK;
}

static bool submit(void *context, const filterd_bytes *text, int64_t deadline)
{
    json_upload *self = context;
    while (self->taken < text->size) {
        const char *start = (const char *)text->data + self->taken;
        const char *end = memchr(start, '\n', text->size - self->taken);
        size_t size = end ? (size_t)(end - start) : text->size - self->taken;
        self->taken += size + 1;
        self->line++;
        while (size && isspace((unsigned char)start[size - 1]))
            size--;
        filterd_error error;
        const char *name = NULL;
        rpc_code code = size ? submit_line(self, start, size, &name, &error) : RPC_OK;
        if (code)
            hub_refuse(self->host->hub,
                       &(hub_tick){.stream = name,
                                   .stream_size = name ? strlen(name) : 0,
                                   .sender = &self->sender,
                                   .tag = (uint64_t)self->line},
                       code, error.message);
        if (clock_steady() > deadline || hub_sender_is_full(self->host->hub, &self->sender))
            break;
    }
    return self->taken >= text->size;
}

static void free_upload(void *context)
{
    json_upload *self = context;
    self->host->backend.forget(&self->host->backend, &self->sender);
    json_leaves_free(&self->leaves);
    free(self);
}

static void serve(http_request *request)
{
    static const upload_format format = {submit, free_upload};
    json_upload *self = memory_new(1, sizeof *self);
    *self = (json_upload){.sender.done = on_outcome, .host = request->host};
    self->job = upload_begin(request, &format, self, &self->sender);
}

static const http_route routes[] = {{"/ticks", true, ACCESS_WRITE, serve}, {0}};

const server_service json_input = {
    .start = uploads_start, .stop = uploads_stop, .free = free, .routes = routes};
