#include "daemon/outputs/history/summary.h"

#include <math.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/outputs/history/thinning.h"
#include "proto/rpc/pack.h"

#define MOST_POINTS 500000 /* `points` times the series; it takes 48 bytes to gather one */
#define MOST_EVENTS 10000  /* of each of the two classes below */

/* An outage is a pause of this many usual ones. The usual pause is the longest of about the last
 * thousand, so that feeds which send at random or in bursts have none. It at most doubles in a
 * tick, so that one outage does not hide the next. */
#define OUTAGE_PAUSES 5
#define PAUSE_DECAY 0.999

/* Series go by name, so one goes on through a reload that moves it, and ends if it is renamed. */
typedef struct series {
    const char *kind, *engine; /* static; the engine may be NULL */
    char *name;
    bool has_variance;
    thinning kept;

    /* Where the model in hand has it, if it does. */
    bool present;
    uint32_t engine_bit;
    size_t value, variance;
    struct series *next;
} series;

/* Counted apart, so that a ragged feed's outages cannot crowd out its alarms. */
enum {
    EVENTS_OF_MODEL,
    EVENTS_OF_FEED,
    EVENT_CLASSES
};

struct summary {
    summary_span span;

    /* As of the last estimate. */
    const filterd_model *model; /* retained */
    uint64_t alarms;
    int64_t newest;
    double usual_pause;

    bool placed; /* the series have their places in that model's values */
    series *all;
    size_t series_count;
    uint64_t ticks;
    int64_t first, last;
    filterd_bytes alarms_before, events; /* packed */
    size_t event_counts[EVENT_CLASSES], events_omitted;
};

summary *summary_new(summary_span span)
{
    summary *self = memory_new(1, sizeof *self);
    *self = (summary){.span = span, .first = INT64_MAX, .last = INT64_MIN};
    pack_array(&self->alarms_before, 0);
    return self;
}

void summary_free(summary *self)
{
    for (series *at = self->all, *next; at; at = next) {
        next = at->next;
        filterd_bytes_free(&at->kept.points);
        free(at->name);
        free(at);
    }
    if (self->model)
        filterd_model_release(self->model);
    filterd_bytes_free(&self->alarms_before);
    filterd_bytes_free(&self->events);
    free(self);
}

bool summary_has_begun(const summary *self)
{
    return self->model != NULL;
}

/* `engine` is FILTERD_ENGINES for a series of none, and `variance` 0 if it has none. */
static void place(summary *self, const char *kind, filterd_engine_kind engine, const char *name,
                  size_t value, size_t variance)
{
    uint32_t engine_bit = engine < FILTERD_ENGINES ? 1U << engine : 0;
    series *found = self->all;
    while (found && (found->engine_bit != engine_bit || strcmp(found->kind, kind) != 0 ||
                     strcmp(found->name, name) != 0))
        found = found->next;
    if (!found) {
        found = memory_new(1, sizeof *found);
        *found = (series){.kind = kind,
                          .engine = engine_bit ? filterd_engine_name(engine) : NULL,
                          .name = memory_strdup(name),
                          .has_variance = variance != 0,
                          .kept.most = self->span.points,
                          .engine_bit = engine_bit};
        LL_APPEND(self->all, found);
        self->series_count++;
    }
    found->present = true;
    found->value = value;
    found->variance = variance;
}

static void place_series(summary *self, const filterd_model_info *info)
{
    for (series *at = self->all; at; at = at->next)
        at->present = false;
    for (size_t i = 0; i < info->channels; i++)
        place(self, "reading", FILTERD_ENGINES, info->channel_names[i], i, 0);
    for (size_t i = 0; i < info->outputs; i++)
        place(self, "output", FILTERD_ENGINES, info->spec->outputs.items[i].name.text,
              info->layout.out + i, 0);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        const filterd_engine_layout *parts = &info->layout.engine[kind];
        /* The variational engine's states have no names, and mean nothing from one training to the
         * next. Its denoised channels stand for them. */
        for (size_t i = 0; kind != FILTERD_VARIATIONAL && i < parts->states; i++)
            place(self, "state", kind, info->spec->state.items[i].text, parts->mean + i,
                  parts->cov + i * (parts->states + 1));
        for (size_t i = 0; parts->denoised_mean && i < info->channels; i++)
            place(self, "denoised", kind, info->channel_names[i], parts->denoised_mean + i,
                  parts->denoised_cov + i * (info->channels + 1));
        if (parts->nis)
            place(self, "nis", kind, "", parts->nis, 0);
    }
    self->placed = true;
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

static const char *alarm_name(const filterd_model_info *info, size_t index)
{
    return info->spec->alarms.items[index].name.text;
}

/* Which alarms are on, under one version of the model. */
typedef struct {
    const filterd_model_info *info;
    uint64_t on;
} alarm_set;

static bool is_on(alarm_set set, const char *name)
{
    for (size_t i = 0; i < set.info->alarms; i++)
        if (set.on >> i & 1 && !strcmp(alarm_name(set.info, i), name))
            return true;
    return false;
}

/* An event for each alarm that is on in `set` and not in `other`. They are compared by name, since
 * a reload may reorder or remove them. */
static void note_alarms(summary *self, const filterd_estimate *estimate, alarm_set set,
                        alarm_set other, bool on)
{
    for (size_t i = 0; i < set.info->alarms; i++) {
        if (set.on >> i & 1 && !is_on(other, alarm_name(set.info, i)) &&
            begin_event(self, EVENTS_OF_MODEL, "alarm", estimate->t, estimate->seq, 2)) {
            pack_key_text(&self->events, "alarm", alarm_name(set.info, i));
            pack_key_bool(&self->events, "on", on);
        }
    }
}

static void note_alarms_before(summary *self, alarm_set set)
{
    self->alarms_before.size = 0;
    pack_array(&self->alarms_before, (size_t)__builtin_popcountll(set.on));
    for (uint64_t left = set.on; left; left &= left - 1)
        pack_text(&self->alarms_before, alarm_name(set.info, (size_t)__builtin_ctzll(left)));
}

static void note_events(summary *self, const filterd_estimate *estimate, alarm_set before,
                        alarm_set now)
{
    bool reloaded = before.info != now.info && strcmp(before.info->hash, now.info->hash) != 0;
    if (reloaded && begin_event(self, EVENTS_OF_MODEL, "reload", estimate->t, estimate->seq, 1))
        pack_key_text(&self->events, "hash", now.info->hash);
    if (estimate->flags & FILTERD_FLAG_RESET)
        begin_event(self, EVENTS_OF_MODEL, "reset", estimate->t, estimate->seq, 0);
    if (estimate->flags & FILTERD_FLAG_SHIFT)
        begin_event(self, EVENTS_OF_FEED, "shift", estimate->t, estimate->seq, 0);
    if (reloaded || before.on != now.on) {
        note_alarms(self, estimate, before, now, false);
        note_alarms(self, estimate, now, before, true);
    }
}

/* An outage counts if any of it lies in the span. */
static void note_pause(summary *self, const filterd_estimate *estimate)
{
    int64_t since = self->newest, t = estimate->t;
    self->newest = t;
    if (!self->model || t <= since)
        return;
    double pause = (double)((uint64_t)t - (uint64_t)since), usual = self->usual_pause;
    self->usual_pause = usual ? fmax(usual * PAUSE_DECAY, fmin(pause, 2 * usual)) : pause;
    if (usual && pause > OUTAGE_PAUSES * usual && t > self->span.from && since < self->span.to &&
        begin_event(self, EVENTS_OF_FEED, "outage", since, estimate->seq, 1))
        pack_key_int(&self->events, "until", t);
}

static rpc_code add_points(summary *self, const filterd_estimate *estimate, filterd_error *error)
{
    if (!self->placed)
        place_series(self, filterd_model_describe(self->model));
    if (self->series_count * self->span.points > MOST_POINTS)
        return rpc_fail(error, RPC_LIMIT,
                        "an answer holds %d points, and this stream has %zu series: ask for at "
                        "most %zu points",
                        MOST_POINTS, self->series_count, MOST_POINTS / self->series_count);
    for (series *at = self->all; at; at = at->next)
        if (at->present && (estimate->engines & at->engine_bit) == at->engine_bit)
            thinning_add(&at->kept, (thinning_point){estimate->t, estimate->values[at->value],
                                                     estimate->values[at->variance]});
    self->ticks++;
    self->first = estimate->t < self->first ? estimate->t : self->first;
    self->last = estimate->t > self->last ? estimate->t : self->last;
    return RPC_OK;
}

rpc_code summary_add(summary *self, const filterd_model *model, const filterd_estimate *estimate,
                     filterd_error *error)
{
    alarm_set now = {filterd_model_describe(model), estimate->alarms};
    alarm_set before = self->model ? (alarm_set){filterd_model_describe(self->model), self->alarms}
                                   : (alarm_set){now.info, now.on ^ estimate->alarms_changed};
    bool early = estimate->t < self->span.from, inside = !early && estimate->t <= self->span.to;
    if (!self->ticks && (early || inside))
        note_alarms_before(self, early ? now : before);
    note_pause(self, estimate);
    if (inside)
        note_events(self, estimate, before, now);
    self->alarms = now.on;
    if (model != self->model) {
        if (self->model)
            filterd_model_release(self->model);
        self->model = filterd_model_retain(model);
        self->placed = false;
    }
    return inside ? add_points(self, estimate, error) : RPC_OK;
}

static void pack_series(series *item, filterd_bytes *out)
{
    size_t count = thinning_settle(&item->kept);
    const thinning_point *points = (const thinning_point *)item->kept.points.data;
    out->failed |= item->kept.points.failed;
    pack_map(out, 6 + item->has_variance);
    pack_key_text(out, "kind", item->kind);
    pack_key_text(out, "name", item->name);
    pack_key_text(out, "engine", item->engine);
    pack_key_int(out, "resolution", item->kept.cell);
    pack_text(out, "t");
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_int(out, points[i].t);
    pack_text(out, "value");
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_real(out, points[i].value);
    if (!item->has_variance)
        return;
    pack_text(out, "sd");
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_real(out, sqrt(points[i].variance));
}

static void pack_end(const summary *self, const char *key, int64_t t, filterd_bytes *out)
{
    pack_text(out, key);
    if (self->ticks)
        pack_int(out, t);
    else
        pack_nil(out);
}

void summary_pack(summary *self, const char *stream, filterd_bytes *out)
{
    pack_map(out, 8);
    pack_key_text(out, "stream", stream);
    pack_key_uint(out, "ticks", self->ticks);
    pack_end(self, "from", self->first, out);
    pack_end(self, "to", self->last, out);
    pack_text(out, "series");
    pack_array(out, self->series_count);
    for (series *at = self->all; at; at = at->next)
        pack_series(at, out);
    pack_text(out, "alarms");
    filterd_bytes_append(out, self->alarms_before.data, self->alarms_before.size);
    pack_text(out, "events");
    pack_array(out, self->event_counts[EVENTS_OF_MODEL] + self->event_counts[EVENTS_OF_FEED]);
    filterd_bytes_append(out, self->events.data, self->events.size);
    pack_key_uint(out, "events_omitted", self->events_omitted);
    out->failed |= self->alarms_before.failed || self->events.failed;
}
