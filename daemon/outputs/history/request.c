#include "daemon/outputs/history/request.h"

#include "core/base/memory.h"
#include "daemon/outputs/history/past_alarms.h"
#include "proto/rpc/json.h"
#include "proto/rpc/names.h"

#define MOST_OPEN 16
#define LOOK_MS 5 /* between looks at whether the replay has ended */

typedef struct {
    server *host;
    history_question question;
    char stream[JOURNAL_MAX_NAME + 1];
    pubsub_subscription *subscription;
    summary *gathered;
    past_alarms turns;
    rpc_code code;
    filterd_error error;
    uv_timer_t timer;
    uv_work_t work;
    filterd_bytes result;
} request;

static size_t open_requests;

static void on_estimate(void *context, const hub_update *update)
{
    request *self = context;
    if (!self->code && !self->question.alarms)
        self->code = summary_add(self->gathered, update->model, update->estimate, &self->error);
}

static void on_event(void *context, const pubsub_event *event)
{
    request *self = context;
    const summary_span *span = &self->question.span;
    if (self->question.alarms && event->kind == PUBSUB_ALARM && event->t >= span->from &&
        event->t <= span->to)
        past_alarms_add(&self->turns, event);
}

static bool has_room(void *context)
{
    (void)context;
    return true;
}

static void on_failed(void *context, const char *cause)
{
    request *self = context;
    if (!self->code)
        self->code = rpc_fail(&self->error, RPC_STORAGE, "%s", cause);
}

static void encode(uv_work_t *work)
{
    request *self = work->data;
    filterd_bytes packed = {0}, *out = self->question.json ? &packed : &self->result;
    if (!self->code && self->question.alarms)
        past_alarms_pack(&self->turns, out);
    else if (!self->code)
        summary_pack(self->gathered, self->stream, out);
    past_alarms_free(&self->turns);
    summary_free(self->gathered);
    if (!self->code && self->question.json) {
        rpc_json_from_packed(&self->result, &packed);
        filterd_bytes_append(&self->result, "\n", 1);
    }
    filterd_bytes_free(&packed);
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

/* A subscriber's callbacks may not unsubscribe, so the end is found from a timer. */
static void look(uv_timer_t *timer)
{
    request *self = timer->data;
    const history_question *question = &self->question;
    if (question->abandoned && question->abandoned(question->context))
        on_failed(self, "the client has gone");
    if (!self->code && !pubsub_is_live(self->subscription))
        return;
    uv_timer_stop(timer);
    pubsub_unsubscribe(hub_pubsub(self->host->hub), self->subscription);
    if (!self->code && !question->alarms && !summary_has_begun(self->gathered) &&
        question->span.from == INT64_MIN)
        self->code =
            rpc_fail(&self->error, RPC_UNKNOWN_STREAM, "no tick of '%s' is kept", self->stream);
    uv_queue_work(self->host->loop, &self->work, encode, after_encode);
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
    *self = (request){host, *question, .gathered = summary_new(question->span),
                      .turns.most = question->span.points, .work.data = self};
    memcpy(self->stream, question->stream.ptr, question->stream.size);
    hub_flush(host->hub);
    pubsub_subscriber subscriber = {.pattern = self->stream,
                                    .uncounted = true,
                                    .context = self,
                                    .estimate = on_estimate,
                                    .event = on_event,
                                    .has_room = has_room,
                                    .failed = on_failed,
                                    .since = question->span.from};
    self->subscription = pubsub_subscribe(hub_pubsub(host->hub), &subscriber, NULL);
    code = host->backend.replay(&host->backend, self->subscription, 0, &self->error);
    self->code = code ? code : self->code;
    uv_timer_init(host->loop, &self->timer);
    self->timer.data = self;
    uv_timer_start(&self->timer, look, LOOK_MS, LOOK_MS);
}
