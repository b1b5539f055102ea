#include "daemon/query/query.h"

#include <utlist.h>

#include "daemon/query/methods.h"

/* libuv's pool has four threads, which checkpoints, replays and the model directory need too. */
#define MOST_COMPUTING 2
#define MOST_WAITING 1024 /* each holds a copy of its stream */

typedef struct query {
    query_job job;
    server *host;
    backend_answered *done;
    void *context;
    uv_work_t work;
    struct query *prev, *next;
} query;

static void begin(hub *streams, const char *method, msgpack_object_array params, query_job *job)
{
    static const struct {
        const char *name;
        query_method *run;
    } methods[] = {{"get", query_get},
                   {"forecast", query_forecast},
                   {"smooth", query_smooth},
                   {"streams", query_streams},
                   {"reset", query_reset}};
    hub_flush(streams);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (!strcmp(method, methods[i].name)) {
            job->code = methods[i].run(streams, params, job);
            return;
        }
    }
    job->code =
        rpc_fail(&job->error, RPC_UNSUPPORTED, "the stream's owner cannot answer %s", method);
}

rpc_code query_run(hub *streams, const char *method, msgpack_object_array params,
                   filterd_bytes *out, filterd_error *error)
{
    query_job job = {0};
    hub_wait(streams);
    begin(streams, method, params, &job);
    if (job.take)
        job.take(&job, &job.stream->named);
    hub_wait(streams);
    if (job.read)
        job.read(&job, job.stream);
    if (job.step)
        job.step(&job, INT64_MAX);
    if (job.compute)
        job.compute(&job);
    if (job.code)
        filterd_error_set(error, 0, "%s", job.error.message);
    else
        filterd_bytes_append(out, job.result.data, job.result.size);
    out->failed |= job.result.failed;
    filterd_bytes_free(&job.result);
    return job.code;
}

static void finish(query *self)
{
    query_job *job = &self->job;
    self->done(self->context, job->code, job->code ? job->error.message : NULL, &job->result);
    filterd_bytes_free(&job->result);
    free(self);
}

static bool step(void *context, int64_t deadline)
{
    query *self = context;
    if (!self->job.step(&self->job, deadline))
        return false;
    finish(self);
    return true;
}

static void compute(uv_work_t *work)
{
    query *self = work->data;
    self->job.compute(&self->job);
}

static void after_compute(uv_work_t *work, int status)
{
    (void)status;
    server *host = ((query *)work->data)->host;
    query *next = host->waiting_queries;
    host->open_queries--;
    finish(work->data);
    if (next) {
        DL_DELETE(host->waiting_queries, next);
        uv_queue_work(host->loop, &next->work, compute, after_compute);
    }
}

static void go_on(query *self)
{
    server *host = self->host;
    if (self->job.step)
        server_run_sliced(host, step, self);
    else if (!self->job.compute)
        finish(self);
    else if (host->open_queries++ < MOST_COMPUTING)
        uv_queue_work(host->loop, &self->work, compute, after_compute);
    else
        DL_APPEND(host->waiting_queries, self);
}

typedef struct {
    hub_task task;
    query *query;
} query_task;

static bool take(hub_task *task, named_stream *stream, filterd_engine *engine)
{
    (void)engine;
    query_job *job = &((query_task *)task)->query->job;
    job->take(job, stream);
    return true;
}

static void after_take(hub_task *task, hub_stream *stream, bool worked)
{
    (void)worked;
    query *self = ((query_task *)task)->query;
    if (self->job.read)
        self->job.read(&self->job, stream);
    go_on(self);
}

void query_ask(server *host, hub *streams, const char *method, msgpack_object_array params,
               backend_answered *done, void *context)
{
    query *self = memory_new(1, sizeof *self);
    *self = (query){.host = host, .done = done, .context = context, .work.data = self};
    if (host->open_queries >= MOST_WAITING &&
        (!strcmp(method, "smooth") || !strcmp(method, "forecast")))
        self->job.code = rpc_fail(&self->job.error, RPC_LIMIT,
                                  "%d forecasts and smoothings are waiting already", MOST_WAITING);
    else
        begin(streams, method, params, &self->job);
    /* The answer to a reset reads nothing, and must wait for the reset. */
    query_task turn = {{sizeof turn, .work = self->job.take ? take : NULL, .end = after_take,
                        .only_reads = self->job.take || self->job.read},
                       self};
    if (self->job.stream)
        hub_run_task(streams, self->job.stream, &turn.task);
    else
        go_on(self);
}
