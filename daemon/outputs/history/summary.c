#include "daemon/outputs/history/summary.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/outputs/history/series.h"
#include "proto/rpc/pack.h"

#define MOST_POINTS 500000 /* `points` times the series; it takes 64 bytes to gather one */
#define MOST_EVENTS 10000  /* of each of the two classes below */
#define MOST_WAITING 256

/* An outage is a pause of this many usual ones. The usual pause is the longest of about the last
 * thousand, so that feeds which send at random or in bursts have none. It at most doubles in a
 * tick, so that one outage does not hide the next. */
#define OUTAGE_PAUSES 5
#define PAUSE_DECAY 0.999
/* A fast feed that is dated on arrival pauses whenever a process is put aside. */
#define SHORTEST_OUTAGE DURATION_SECOND
/* Agents gather ticks and send them every ten seconds or so, which is no outage. */
#define SHORTEST_OPEN_OUTAGE (30 * DURATION_SECOND)

#define MARKED_FLAGS (FILTERD_FLAG_RESET | FILTERD_FLAG_SHIFT)

/* Counted apart, so that a ragged feed's outages cannot crowd out its alarms. */
enum {
    EVENTS_OF_MODEL,
    EVENTS_OF_FEED,
    EVENT_CLASSES
};

/* Alarms go by name, since a reload may reorder or remove them. */
typedef struct alarm_state {
    char *name;
    bool on;
    struct alarm_state *next;
} alarm_state;

/* An event of the model. One that no tick made has the daemon's clock, which need not be the
 * ticks', so it waits for the next tick to learn its place among them. */
typedef struct {
    const char *name;
    int64_t t;
    uint64_t seq;
    const alarm_state *alarm; /* or NULL */
    bool on;
    char hash[FILTERD_HASH_SIZE]; /* or empty */
    uint64_t ticks;               /* that were taken back */
} model_event;

struct summary {
    summary_span span;

    /* As of the last estimate. */
    const filterd_model *model; /* retained */
    uint64_t alarm_bits;
    int64_t newest;
    uint64_t newest_seq;
    double usual_pause;

    /* As of the last estimate or event. */
    alarm_state *alarms;
    char hash[FILTERD_HASH_SIZE];
    int64_t own_time; /* of the next tick, if it is `dated` */
    bool was_reset, dated;
    bool stirred; /* an event has come since the last estimate */
    size_t waiting_count;
    model_event waiting[MOST_WAITING];

    bool placed; /* the series have their places in that model's values */
    series_set *series;
    uint64_t ticks, seq;
    int64_t first, last;
    bool opened;                         /* something in the span has come */
    filterd_bytes alarms_before, events; /* packed */
    size_t event_counts[EVENT_CLASSES], events_omitted;
};

static void clear(summary *self)
{
    self->ticks = self->events_omitted = self->events.size = 0;
    self->event_counts[EVENTS_OF_MODEL] = self->event_counts[EVENTS_OF_FEED] = 0;
    self->first = INT64_MAX;
    self->last = INT64_MIN;
    self->opened = false;
}

summary *summary_new(summary_span span)
{
    summary *self = memory_new(1, sizeof *self);
    self->span = span;
    self->newest = INT64_MIN;
    self->series = series_new(span.points);
    clear(self);
    return self;
}

void summary_free(summary *self)
{
    for (alarm_state *at = self->alarms, *next; at; at = next) {
        next = at->next;
        free(at->name);
        free(at);
    }
    series_free(self->series);
    if (self->model)
        filterd_model_release(self->model);
    filterd_bytes_free(&self->alarms_before);
    filterd_bytes_free(&self->events);
    free(self);
}

void summary_set_points(summary *self, size_t points)
{
    series_set_points(self->series, points);
}

bool summary_has_begun(const summary *self)
{
    return self->model != NULL;
}

bool summary_is_empty(const summary *self)
{
    return !self->ticks && !self->events.size && !self->waiting_count;
}

static bool is_in_span(const summary *self, int64_t t)
{
    return t >= self->span.from && t <= self->span.to;
}

/* Notes the alarms that are on, before the first thing that is not before the span changes them. */
static void open_span(summary *self)
{
    if (self->opened)
        return;
    self->opened = true;
    size_t count = 0;
    for (const alarm_state *at = self->alarms; at; at = at->next)
        count += at->on;
    self->alarms_before.size = 0;
    pack_array(&self->alarms_before, count);
    for (const alarm_state *at = self->alarms; at; at = at->next)
        if (at->on)
            pack_text(&self->alarms_before, at->name);
}

/* Packs the keys that all events have, for `more` to follow. False if there is no room for it. */
static bool begin_event(summary *self, int class, const char *name, int64_t t, uint64_t seq,
                        size_t more)
{
    if (self->event_counts[class] == MOST_EVENTS) {
        self->events_omitted++;
        return false;
    }
    self->event_counts[class]++;
    pack_map(&self->events, 3 + more);
    pack_key_text(&self->events, "event", name);
    pack_key_int(&self->events, "t", t);
    pack_key_uint(&self->events, "seq", seq);
    return true;
}

/* `at` is its place among the ticks' times, or NULL while no tick has followed it. */
static void note_event(summary *self, const model_event *event, const int64_t *at)
{
    bool moved = !at || *at != event->t;
    size_t more = (event->alarm ? 2U : 0U) + (*event->hash != '\0') + (event->ticks > 0) + moved;
    if (!(is_in_span(self, event->t) || is_in_span(self, at ? *at : self->newest)) ||
        !begin_event(self, EVENTS_OF_MODEL, event->name, event->t, event->seq, more))
        return;
    if (event->alarm) {
        pack_key_text(&self->events, "alarm", event->alarm->name);
        pack_key_bool(&self->events, "on", event->on);
    }
    if (*event->hash)
        pack_key_text(&self->events, "hash", event->hash);
    if (event->ticks)
        pack_key_uint(&self->events, "ticks", event->ticks);
    if (moved)
        pack_text(&self->events, "at");
    if (moved && at)
        pack_int(&self->events, *at);
    else if (moved)
        pack_nil(&self->events);
}

/* `next` is the time of the tick that follows them, or NULL. */
static void note_waiting(summary *self, const int64_t *next)
{
    for (const model_event *event = self->waiting; event < self->waiting + self->waiting_count;
         event++) {
        int64_t at = event->t < self->newest ? self->newest : event->t;
        at = next && at > *next ? *next : at;
        note_event(self, event, next ? &at : NULL);
    }
    self->waiting_count = 0;
}

static void add_between_ticks(summary *self, model_event event)
{
    self->stirred = true;
    if (self->waiting_count == MOST_WAITING)
        note_waiting(self, NULL);
    if (event.t == self->newest) /* as the end of `silent` has */
        note_event(self, &event, &event.t);
    else
        self->waiting[self->waiting_count++] = event;
}

/* An alarm that is new is taken to have been as `usual` says. */
static alarm_state *find_alarm(summary *self, const char *name, bool usual)
{
    alarm_state *found = self->alarms;
    while (found && strcmp(found->name, name) != 0)
        found = found->next;
    if (!found) {
        found = memory_new(1, sizeof *found);
        *found = (alarm_state){.name = memory_strdup(name), .on = usual};
        LL_APPEND(self->alarms, found);
    }
    return found;
}

void summary_add_event(summary *self, const pubsub_event *event)
{
    model_event added = {.t = event->t, .seq = event->seq, .on = event->on};
    if (event->kind == PUBSUB_ALARM) {
        alarm_state *alarm = find_alarm(self, event->alarm, !event->on);
        if (alarm->on == event->on)
            return;
        if (event->t >= self->span.from && event->t != STREAM_LONG_AGO)
            open_span(self);
        alarm->on = event->on;
        if (event->t == STREAM_LONG_AGO)
            return;
        added.name = "alarm";
        added.alarm = alarm;
    } else if (event->kind == PUBSUB_RESET) {
        self->was_reset = true;
        added.name = "reset";
    } else if (event->kind == PUBSUB_EXPIRED) {
        if (event->t >= self->span.from)
            open_span(self);
        for (alarm_state *at = self->alarms; at; at = at->next)
            at->on = false;
        added.name = "expired";
    } else {
        return;
    }
    add_between_ticks(self, added);
}

/* False if that version is in force already, or is the first. */
static bool take_hash(summary *self, const char *hash, model_event *event)
{
    bool differs = *self->hash && strcmp(self->hash, hash) != 0;
    memcpy(self->hash, hash, sizeof self->hash);
    memcpy(event->hash, hash, sizeof event->hash);
    return differs;
}

void summary_add_reload(summary *self, int64_t t, uint64_t seq, const char *hash)
{
    model_event event = {.name = "reload", .t = t, .seq = seq};
    bool is_first = !*self->hash;
    if (take_hash(self, hash, &event) || is_first)
        add_between_ticks(self, event);
}

void summary_add_taken_back(summary *self, int64_t t, uint64_t seq, uint64_t ticks)
{
    add_between_ticks(self,
                      (model_event){.name = "taken_back", .t = t, .seq = seq, .ticks = ticks});
}

void summary_date_next(summary *self, int64_t t)
{
    self->own_time = t;
    self->dated = true;
}

static bool is_on(const filterd_model_info *info, uint64_t bits, const char *name)
{
    for (; bits; bits &= bits - 1)
        if (!strcmp(info->spec->alarms.items[__builtin_ctzll(bits)].name.text, name))
            return true;
    return false;
}

/* Those that go off come first. No estimate tells of `silent`. */
static void note_alarms(summary *self, const filterd_model_info *info,
                        const filterd_estimate *estimate)
{
    for (int on = 0; on < 2; on++)
        for (alarm_state *at = self->alarms; at; at = at->next) {
            if (at->on == on || !strcmp(at->name, "silent") ||
                is_on(info, estimate->alarms, at->name) != on)
                continue;
            at->on = on;
            note_event(self, &(model_event){"alarm", estimate->t, estimate->seq, at, on, "", 0},
                       &estimate->t);
        }
}

static void use_model(summary *self, const filterd_model *model, const filterd_estimate *estimate)
{
    const filterd_model_info *info = filterd_model_describe(model);
    uint64_t before = self->model ? 0 : estimate->alarms ^ estimate->alarms_changed;
    for (size_t i = 0; i < info->alarms; i++)
        find_alarm(self, info->spec->alarms.items[i].name.text, before >> i & 1);
    if (self->model)
        filterd_model_release(self->model);
    self->model = filterd_model_retain(model);
    self->placed = false;
}

static void note_changes(summary *self, const filterd_model *model,
                         const filterd_estimate *estimate)
{
    const filterd_model_info *info = filterd_model_describe(model);
    note_waiting(self, &estimate->t);
    if (model != self->model)
        use_model(self, model, estimate);
    if (estimate->t >= self->span.from)
        open_span(self);
    model_event reload = {.name = "reload", .t = estimate->t, .seq = estimate->seq};
    if (take_hash(self, info->hash, &reload))
        note_event(self, &reload, &estimate->t);
    if (estimate->flags & FILTERD_FLAG_RESET && !self->was_reset)
        note_event(self, &(model_event){.name = "reset", .t = estimate->t, .seq = estimate->seq},
                   &estimate->t);
    if (estimate->flags & FILTERD_FLAG_SHIFT && is_in_span(self, estimate->t))
        begin_event(self, EVENTS_OF_FEED, "shift", estimate->t, estimate->seq, 0);
    note_alarms(self, info, estimate);
    self->alarm_bits = estimate->alarms;
    self->was_reset = self->stirred = false;
}

/* An outage counts if any of it lies in the span. */
static void note_pause(summary *self, const filterd_estimate *estimate)
{
    int64_t since = self->newest, t = estimate->t;
    if (!self->model || t <= since)
        return;
    double pause = (double)((uint64_t)t - (uint64_t)since), usual = self->usual_pause;
    double longer = usual && pause > 2 * usual ? 2 * usual : pause;
    self->usual_pause = longer > usual * PAUSE_DECAY ? longer : usual * PAUSE_DECAY;
    if (usual && pause > OUTAGE_PAUSES * usual && pause > SHORTEST_OUTAGE && t > self->span.from &&
        since < self->span.to &&
        begin_event(self, EVENTS_OF_FEED, "outage", since, estimate->seq, 1))
        pack_key_int(&self->events, "until", t);
}

void summary_end(summary *self, int64_t now, int64_t seen)
{
    note_waiting(self, NULL);
    double pause = (double)now - (double)(seen > self->newest ? seen : self->newest);
    if (self->usual_pause && pause > OUTAGE_PAUSES * self->usual_pause &&
        pause > SHORTEST_OPEN_OUTAGE && now > self->span.from && self->newest < self->span.to &&
        begin_event(self, EVENTS_OF_FEED, "outage", self->newest, self->newest_seq, 1))
        pack_key_text(&self->events, "until", NULL);
}

static rpc_code place_series(summary *self, filterd_error *error)
{
    size_t count = series_use_model(self->series, self->model);
    self->placed = true;
    if (count * self->span.points <= MOST_POINTS)
        return RPC_OK;
    return rpc_fail(error, RPC_LIMIT,
                    "an answer holds %d points, and this stream has %zu series: ask for at most "
                    "%zu points",
                    MOST_POINTS, count, MOST_POINTS / count);
}

__attribute__((noinline)) static rpc_code add_in_full(summary *self, const filterd_model *model,
                                                      const filterd_estimate *estimate,
                                                      filterd_error *error)
{
    note_pause(self, estimate);
    if (model != self->model || self->stirred || estimate->alarms != self->alarm_bits ||
        estimate->flags & MARKED_FLAGS)
        note_changes(self, model, estimate);
    self->newest = estimate->t;
    self->newest_seq = estimate->seq;
    bool late = self->dated && estimate->flags & FILTERD_FLAG_LATE;
    int64_t t = late ? self->own_time : estimate->t;
    self->dated = false;
    bool inside = is_in_span(self, t), law_inside = late ? is_in_span(self, estimate->t) : inside;
    if (!inside && !law_inside) {
        /* An event by the daemon's clock may have seemed to open the span of an old recording. */
        self->opened &= self->ticks || estimate->t >= self->span.from;
        return RPC_OK;
    }
    open_span(self);
    rpc_code code = self->placed ? RPC_OK : place_series(self, error);
    if (code)
        return code;
    if (late)
        series_add_late(self->series, estimate, t, inside, law_inside);
    else
        series_add(self->series, estimate);
    if (!inside)
        return RPC_OK;
    self->ticks++;
    self->seq = estimate->seq;
    self->first = t < self->first ? t : self->first;
    self->last = t > self->last ? t : self->last;
    return RPC_OK;
}

/* Most ticks of a fast stream come in good time, and change nothing but the count. */
rpc_code summary_add(summary *self, const filterd_model *model, const filterd_estimate *estimate,
                     filterd_error *error)
{
    const int64_t t = estimate->t;
    const double usual = self->usual_pause * PAUSE_DECAY;
    int64_t pause;
    if (!self->ticks || model != self->model || self->stirred || estimate->flags ||
        estimate->alarms != self->alarm_bits || !self->placed || t < self->last ||
        t > self->span.to || __builtin_sub_overflow(t, self->newest, &pause) ||
        (double)pause > usual)
        return add_in_full(self, model, estimate, error);
    self->usual_pause = pause > 0 ? usual : self->usual_pause;
    self->newest = self->last = t;
    self->newest_seq = self->seq = estimate->seq;
    self->dated = false;
    self->ticks++;
    series_add(self->series, estimate);
    return RPC_OK;
}

static void pack_if_ticks(const summary *self, const char *key, int64_t value, filterd_bytes *out)
{
    pack_text(out, key);
    if (self->ticks)
        pack_int(out, value);
    else
        pack_nil(out);
}

void summary_pack(summary *self, const char *stream, filterd_bytes *out)
{
    summary_pack_with(self, stream, 0, out);
}

void summary_pack_with(summary *self, const char *stream, size_t more, filterd_bytes *out)
{
    note_waiting(self, NULL);
    open_span(self);
    pack_map(out, 9 + more);
    pack_key_text(out, "stream", stream);
    pack_key_uint(out, "ticks", self->ticks);
    pack_if_ticks(self, "from", self->first, out);
    pack_if_ticks(self, "to", self->last, out);
    pack_if_ticks(self, "seq", (int64_t)self->seq, out);
    pack_text(out, "series");
    series_pack(self->series, out);
    pack_text(out, "alarms");
    filterd_bytes_append(out, self->alarms_before.data, self->alarms_before.size);
    pack_text(out, "events");
    pack_array(out, self->event_counts[EVENTS_OF_MODEL] + self->event_counts[EVENTS_OF_FEED]);
    filterd_bytes_append(out, self->events.data, self->events.size);
    pack_key_uint(out, "events_omitted", self->events_omitted);
    out->failed |= self->alarms_before.failed || self->events.failed;
    clear(self);
}
