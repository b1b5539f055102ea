/* Each stream that someone follows has one subscription, which feeds a summary. A request cuts that
 * into a part, and gets the parts that it has not had. So no tick is missed however fast they come,
 * and a part is encoded once however many ask. A first request gets the hub's recent estimates. */

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/outputs/history/summary.h"
#include "daemon/outputs/history/thinning.h"
#include "daemon/services.h"
#include "daemon/web/http.h"
#include "proto/rpc/json.h"
#include "proto/rpc/names.h"
#include "proto/text/json.h"

#define MOST_FOLLOWED 256
#define LINGER (10 * DURATION_SECOND)  /* after the last request for a stream */
#define MAX_CURSOR (UINT64_C(1) << 53) /* JavaScript's numbers hold no more */
#define SWEEP_MS 5000
#define LEAST_PART (DURATION_SECOND / 5) /* between two cuts, however many ask */

/* A reader who falls further behind than these begins again. */
#define KEPT_PARTS 64
#define KEPT_BYTES ((size_t)1 << 20)

#define SERIES_POINTS                                                                              \
    500 /* in a part, unless the model is so wide that they would pass the next                    \
         */
#define PART_POINTS 5000

/* A stream that overfills one part after another would still have more points than a chart has
 * pixels with this many in each. A single batch is not thinned so far. */
#define FAST_POINTS 50
#define FAST_PARTS 2

typedef struct follower {
    char name[JOURNAL_MAX_NAME + 1];
    pubsub_subscription *subscription;
    summary *gathered;
    size_t points, overfull; /* the latter counts such parts in a row */
    uint64_t cut_seq;
    uint64_t seq; /* of the last estimate, as is the time */
    int64_t t;
    int64_t asked, cut; /* by the steady clock */

    uint64_t first, end; /* cursors: of the oldest part that is kept, and of the next */
    size_t bytes;
    filterd_bytes parts[KEPT_PARTS]; /* JSON, each at its cursor modulo their number */
    struct follower *prev, *next;
} follower;

typedef struct {
    server *host;
    uv_timer_t sweep;
    follower *all; /* the one asked for longest ago first */
    size_t count;
} live;

static void write_part(summary *gathered, const char *name, filterd_bytes *json)
{
    filterd_bytes packed = {0};
    summary_pack(gathered, name, &packed);
    rpc_json_from_packed(json, &packed);
    filterd_bytes_free(&packed);
}

static void drop_part(follower *self)
{
    filterd_bytes *oldest = &self->parts[self->first++ % KEPT_PARTS];
    self->bytes -= oldest->size;
    filterd_bytes_free(oldest);
    *oldest = (filterd_bytes){0};
}

static void cut(follower *self)
{
    if (summary_is_empty(self->gathered))
        return;
    while (self->end - self->first == KEPT_PARTS || self->bytes > KEPT_BYTES)
        drop_part(self);
    filterd_bytes *part = &self->parts[self->end++ % KEPT_PARTS];
    write_part(self->gathered, self->name, part);
    self->bytes += part->size;
    self->cut = clock_steady();
    self->overfull = self->seq - self->cut_seq > self->points ? self->overfull + 1 : 0;
    self->cut_seq = self->seq;
    bool is_fast = self->overfull >= FAST_PARTS && self->points > FAST_POINTS;
    summary_set_points(self->gathered, is_fast ? FAST_POINTS : self->points);
}

/* A part's ticks follow one another, in seq and in time, so that the reader can tell what it lacks.
 */
static bool follows(uint64_t seq, int64_t t, uint64_t seq_before, int64_t t_before)
{
    return seq == seq_before + 1 && t >= t_before;
}

/* The points are too few for the summary to fail. */
static void on_estimate(void *context, const hub_update *update)
{
    follower *self = context;
    const filterd_estimate *estimate = update->estimate;
    if (!follows(estimate->seq, estimate->t, self->seq, self->t))
        cut(self);
    self->seq = estimate->seq;
    self->t = estimate->t;
    summary_add(self->gathered, update->model, estimate, NULL);
}

static void on_event(void *context, const pubsub_event *event)
{
    follower *self = context;
    const hub_model *model = event->model;
    size_t size = strcspn(self->name, ".");
    if (event->kind != PUBSUB_MODEL)
        summary_add_event(self->gathered, event);
    else if (model->serving && summary_has_begun(self->gathered) && strlen(model->name) == size &&
             !memcmp(model->name, self->name, size))
        summary_add_reload(self->gathered, event->t, self->seq, model->info->hash);
}

static size_t points_for(hub *streams, const char *name)
{
    const hub_model *model = hub_find_model(streams, name, strcspn(name, "."));
    const filterd_model_info *info = model ? model->info : NULL;
    size_t points = PART_POINTS / (info ? info->channels + info->states + info->outputs : 1);
    return points > SERIES_POINTS     ? SERIES_POINTS
           : points < THINNING_FEWEST ? THINNING_FEWEST
                                      : points;
}

static void recall_turns(const recent *kept, uint64_t seq, summary *gathered)
{
    const recent_turn *turns;
    for (size_t i = 0, count = recent_turns(kept, &turns); i < count; i++)
        if (turns[i].seq == seq)
            summary_add_event(gathered, &(pubsub_event){.kind = PUBSUB_ALARM,
                                                        .t = turns[i].t,
                                                        .seq = seq,
                                                        .alarm = turns[i].alarm,
                                                        .on = turns[i].on});
}

/* How many of the recent estimates lead up to the stream's last without a break. */
static size_t count_unbroken(const hub_stream *stream)
{
    size_t all = recent_count(stream->recent), count = 0;
    filterd_estimate next = {.seq = filterd_stream_seq(stream->named.state) + 1, .t = INT64_MAX};
    for (filterd_estimate found; count < all; count++, next = found) {
        recent_get(stream->recent, all - 1 - count, &found);
        if (!follows(next.seq, next.t, found.seq, found.t))
            break;
    }
    return count;
}

/* A new summary of what the hub still has of the stream. Sets *last if there is any. */
static summary *recall(hub *streams, const char *name, filterd_estimate *last)
{
    summary *gathered =
        summary_new((summary_span){INT64_MIN, INT64_MAX, points_for(streams, name)});
    hub_stream *stream = hub_find(streams, name, strlen(name));
    if (!stream || !stream->model->serving)
        return gathered;
    recent_want(hub_recent(streams), &stream->recent);
    size_t all = recent_count(stream->recent), count = count_unbroken(stream);
    for (size_t i = all - count; i < all; i++) {
        const filterd_model *model = recent_get(stream->recent, i, last);
        summary_add(gathered, model, last, NULL);
        recall_turns(stream->recent, last->seq, gathered);
    }
    if (!count && filterd_stream_last(stream->named.state, last)) {
        summary_add(gathered, filterd_stream_model(stream->named.state), last, NULL);
        recall_turns(stream->recent, last->seq, gathered);
    }
    return gathered;
}

static void unfollow(live *self, follower *gone)
{
    pubsub_unsubscribe(hub_pubsub(self->host->hub), gone->subscription);
    summary_free(gone->gathered);
    while (gone->first < gone->end)
        drop_part(gone);
    DL_DELETE(self->all, gone);
    self->count--;
    free(gone);
}

/* It has no summary if it is new. */
static follower *follow(live *self, const char *name)
{
    follower *found = self->all;
    while (found && strcmp(found->name, name) != 0)
        found = found->next;
    if (found) {
        DL_DELETE(self->all, found);
    } else {
        if (self->count == MOST_FOLLOWED)
            unfollow(self, self->all);
        self->count++;
        found = memory_new(1, sizeof *found);
        memcpy(found->name, name, strlen(name) + 1);
        /* Cursors begin anywhere, so that one from before a restart is not taken for these. */
        uv_random(NULL, NULL, &found->first, sizeof found->first, 0, NULL);
        found->end = found->first = 1 + found->first % (MAX_CURSOR / 2);
        pubsub_subscriber subscriber = {.pattern = name,
                                        .uncounted = true,
                                        .context = found,
                                        .estimate = on_estimate,
                                        .event = on_event};
        found->subscription = pubsub_subscribe(hub_pubsub(self->host->hub), &subscriber, NULL);
    }
    DL_APPEND(self->all, found);
    found->asked = clock_steady();
    return found;
}

/* The first reader's summary goes on as the follower's, since it knows the feed's pace. */
static void write_opening(hub *streams, follower *stream, filterd_bytes *body)
{
    filterd_estimate last = {0};
    summary *gathered = recall(streams, stream->name, &last);
    if (!summary_is_empty(gathered))
        write_part(gathered, stream->name, body);
    if (stream->gathered) {
        cut(stream);
        summary_free(gathered);
    } else {
        stream->gathered = gathered;
        stream->points = points_for(streams, stream->name);
        stream->seq = stream->cut_seq = last.seq;
        stream->t = last.t;
    }
}

static void serve(http_request *request)
{
    server *host = request->host;
    const char *name = http_argument(request, "stream");
    double given = 0;
    filterd_error error;
    if (!http_number(request, "cursor", 0, (double)MAX_CURSOR, &given))
        return;
    if (!name || strlen(name) > JOURNAL_MAX_NAME) {
        http_fail(request, 0, RPC_BAD_PARAMS,
                  "name the stream, in up to %d bytes: %s?stream=MODEL.KEY", JOURNAL_MAX_NAME,
                  request->path);
        return;
    }
    if (!names_check_stream(name, strlen(name), &error)) {
        http_fail(request, 0, RPC_BAD_NAME, "%s", error.message);
        return;
    }
    host->backend.watch(&host->backend, name, true);
    hub_flush(host->hub);
    hub_find(host->hub, name, strlen(name)); /* it may have yet to switch models, with events */
    follower *stream = follow(request->service, name);
    uint64_t cursor = (uint64_t)given;
    if (stream->gathered && stream->asked - stream->cut >= LEAST_PART)
        cut(stream);
    bool resumed = stream->gathered && cursor >= stream->first && cursor <= stream->end;
    filterd_bytes body = {0};
    filterd_json_raw(&body, "{\"parts\":[");
    if (!resumed)
        write_opening(host->hub, stream, &body);
    for (uint64_t at = cursor; resumed && at < stream->end; at++) {
        const filterd_bytes *part = &stream->parts[at % KEPT_PARTS];
        filterd_json_raw(&body, at > cursor ? "," : "");
        filterd_bytes_append(&body, part->data, part->size);
        body.failed |= part->failed;
    }
    filterd_bytes_printf(&body, "],\"cursor\":%" PRIu64 ",\"resumed\":%s}\n", stream->end,
                         resumed ? "true" : "false");
    http_reply_json(request, MHD_HTTP_OK, &body);
}

static void on_sweep(uv_timer_t *timer)
{
    live *self = timer->data;
    while (self->all && clock_steady() - self->all->asked > LINGER)
        unfollow(self, self->all);
}

static bool start(server *host, void **state, filterd_error *error)
{
    (void)error;
    live *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    uv_timer_init(host->loop, &self->sweep);
    self->sweep.data = self;
    uv_timer_start(&self->sweep, on_sweep, SWEEP_MS, SWEEP_MS);
    return true;
}

static void stop(void *state)
{
    uv_timer_stop(&((live *)state)->sweep);
}

static void free_live(void *state)
{
    live *self = state;
    while (self->all)
        unfollow(self, self->all);
    free(self);
}

static const http_route routes[] = {{"/api/live", false, ACCESS_READ, serve}, {0}};

const server_service live_output = {
    .start = start, .stop = stop, .free = free_live, .routes = routes};
