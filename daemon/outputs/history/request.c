#include "daemon/outputs/history/request.h"

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/outputs/history/misdated.h"
#include "daemon/outputs/history/past_alarms.h"
#include "proto/rpc/json.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

#define MOST_OPEN 16
#define MOST_MISSING 100 /* the last is widened to cover any more */
#define LOOK_MS 20       /* between looks at whether the client is still there */

typedef struct {
    int64_t from, to;
    char *cause;
} loss;

typedef struct {
    server *host;
    history_question question;
    char stream[JOURNAL_MAX_NAME + 1];
    int64_t asked; /* by the clock */
    uv_timer_t timer;

    /* The back end's while it reads, and then the worker's. */
    backend_span span;
    misdated_filter gathered;
    past_alarms turns;
    loss missing[MOST_MISSING];
    size_t missing_count;
    rpc_code code;
    filterd_error error;
    uv_work_t work;
    filterd_bytes result;
} request;

static size_t open_requests;

static void on_estimate(void *context, const char *name, const filterd_model *model,
                        const filterd_estimate *estimate)
{
    request *self = context;
    (void)name;
    misdated_add(&self->gathered, model, estimate);
    if (self->gathered.code)
        self->span.cancelled = true;
}

static void on_change(void *context, const char *name, const stream_record *change)
{
    request *self = context;
    if (!self->question.alarms)
        misdated_add_change(&self->gathered, change);
    else if (change->kind == STREAM_ALARM && change->at != STREAM_LONG_AGO &&
             change->at >= self->span.from && change->at <= self->span.to)
        past_alarms_add(&self->turns, name, change);
}

static void on_missing(void *context, int64_t from, int64_t to, const char *cause)
{
    request *self = context;
    if (self->missing_count < MOST_MISSING) {
        self->missing[self->missing_count++] = (loss){from, to, memory_strdup(cause)};
        return;
    }
    loss *last = &self->missing[MOST_MISSING - 1];
    last->from = from < last->from ? from : last->from;
    last->to = to > last->to ? to : last->to;
}

static void pack_time(filterd_bytes *out, const char *key, int64_t t)
{
    if (t == INT64_MIN || t == INT64_MAX)
        pack_key_text(out, key, NULL);
    else
        pack_key_int(out, key, t);
}

static void pack_answer(request *self, filterd_bytes *out)
{
    if (self->question.alarms) {
        past_alarms_pack(&self->turns, 1, out);
    } else {
        summary_end(self->gathered.to, self->asked, self->span.seen);
        summary_pack_with(self->gathered.to, self->stream, 1, out);
    }
    pack_text(out, "missing");
    pack_array(out, self->missing_count);
    for (const loss *at = self->missing; at < self->missing + self->missing_count; at++) {
        pack_map(out, 3);
        pack_time(out, "from", at->from);
        pack_time(out, "to", at->to);
        pack_key_text(out, "cause", at->cause);
    }
}

static void encode(uv_work_t *work)
{
    request *self = work->data;
    misdated_flush(&self->gathered);
    self->code = self->gathered.code ? self->gathered.code : self->code;
    if (!self->code && !self->question.alarms && !summary_has_begun(self->gathered.to) &&
        self->span.from == INT64_MIN && !self->missing_count)
        self->code =
            rpc_fail(&self->error, RPC_UNKNOWN_STREAM, "no tick of '%s' is kept", self->stream);
    filterd_bytes packed = {0};
    if (!self->code)
        pack_answer(self, self->question.json ? &packed : &self->result);
    if (!self->code && self->question.json) {
        rpc_json_from_packed(&self->result, &packed);
        filterd_bytes_append(&self->result, "\n", 1);
    }
    filterd_bytes_free(&packed);
    past_alarms_free(&self->turns);
    summary_free(self->gathered.to);
    for (size_t i = 0; i < self->missing_count; i++)
        free(self->missing[i].cause);
}

static void on_closed(uv_handle_t *timer)
{
    free(timer->data);
}

static void after_encode(uv_work_t *work, int status)
{
    (void)status;
    request *self = work->data;
    open_requests--;
    self->question.done(self->question.context, self->code, self->code ? self->error.message : NULL,
                        &self->result);
    filterd_bytes_free(&self->result);
    uv_close((uv_handle_t *)&self->timer, on_closed);
}

static void on_read(void *context, rpc_code code, const char *cause)
{
    request *self = context;
    uv_timer_stop(&self->timer);
    if (code && !self->gathered.code)
        self->code = rpc_fail(&self->error, code, "%s", cause);
    uv_queue_work(self->host->loop, &self->work, encode, after_encode);
}

static void look(uv_timer_t *timer)
{
    request *self = timer->data;
    if (self->question.abandoned(self->question.context))
        self->span.cancelled = true;
}

static rpc_code admit(const server *host, const history_question *question, filterd_error *error)
{
    if (!host->backend.replay)
        return rpc_fail(error, RPC_UNSUPPORTED,
                        "this daemon keeps no history: start it with --data DIR");
    if (question->stream.size > JOURNAL_MAX_NAME)
        return rpc_fail(error, RPC_BAD_NAME, "a stream's name has at most %d bytes",
                        JOURNAL_MAX_NAME);
    msgpack_object_str name = question->stream;
    if (question->alarms ? !names_check_pattern(name.ptr, name.size, error)
                         : !names_check_stream(name.ptr, name.size, error))
        return RPC_BAD_NAME;
    if (open_requests == MOST_OPEN)
        return rpc_fail(error, RPC_LIMIT, "%d requests for history are open already", MOST_OPEN);
    return RPC_OK;
}

void history_ask(server *host, const history_question *question)
{
    filterd_error error;
    rpc_code code = admit(host, question, &error);
    if (code) {
        question->done(question->context, code, error.message, &(filterd_bytes){0});
        return;
    }
    open_requests++;
    request *self = memory_new(1, sizeof *self);
    *self = (request){host,
                      *question,
                      .asked = clock_wall(),
                      .span = {self->stream,
                               question->span.from,
                               question->span.to,
                               {.estimate = question->alarms ? NULL : on_estimate,
                                .context = self,
                                .change = on_change},
                               on_missing,
                               false,
                               on_read,
                               INT64_MAX},
                      .gathered = {summary_new(question->span), .error = &self->error},
                      .turns.most = question->span.points,
                      .work.data = self};
    memcpy(self->stream, question->stream.ptr, question->stream.size);
    uv_timer_init(host->loop, &self->timer);
    self->timer.data = self;
    uv_timer_start(&self->timer, look, LOOK_MS, LOOK_MS);
    host->backend.read_span(&host->backend, &self->span);
}
