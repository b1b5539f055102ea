#include "daemon/hub/lifecycle.h"

#include "core/model/lookup.h"
#include "daemon/base/log.h"
#include "daemon/hub/hub.h"

/* An untimed tick takes the stream's time if that is later than the clock. It does so for this long
 * after a jump ahead, and then counts as a return. */
#define UNTIMED_PATIENCE DURATION_SECOND

static int64_t running(const lifecycle *self)
{
    return hub_clock_running(&self->clock, clock_steady());
}

/* The state to go back to, or NULL. One that has lapsed serves only if no tick since is missing. */
static const filterd_stream *kept_state(const lifecycle *self, const hub_stream *stream)
{
    const stream_undo *undo = stream->named.undo;
    return undo && (!undo->closed || undo->until > running(self)) ? undo->state : NULL;
}

void lifecycle_record(lifecycle *self, hub_stream *stream, stream_record_kind kind, int64_t t)
{
    if (self->journal.change)
        self->journal.change(self->journal.context, stream,
                             &(stream_record){.kind = kind,
                                              .hash = named_stream_info(&stream->named)->hash,
                                              .t = t,
                                              .at = hub_clock_wall(&self->clock),
                                              .seq = filterd_stream_seq(stream->named.state)});
}

/* The journal keeps every turn of an alarm, just as subscribers hear it. */
static void publish(lifecycle *self, hub_stream *stream, pubsub_event event)
{
    if (event.kind == PUBSUB_ALARM && self->journal.change)
        self->journal.change(self->journal.context, stream,
                             &(stream_record){.kind = STREAM_ALARM,
                                              .at = event.t,
                                              .alarm = event.alarm,
                                              .on = event.on,
                                              .by_tick = event.estimate != NULL,
                                              .seq = event.seq});
    pubsub_announce(self->pubsub, stream, event);
}

static void announce(lifecycle *self, hub_stream *stream, pubsub_event event)
{
    event.t = hub_clock_wall(&self->clock);
    event.seq = filterd_stream_seq(stream->named.state);
    publish(self, stream, event);
}

static void announce_alarm(lifecycle *self, hub_stream *stream, const char *alarm, bool on)
{
    announce(self, stream, (pubsub_event){.kind = PUBSUB_ALARM, .alarm = alarm, .on = on});
}

typedef struct {
    hub_task task;
    lifecycle *life;
    stream_record_kind kind;
    int64_t t;   /* to revert to */
    int64_t now; /* by the running clock */

    /* Of a switch. */
    hub_model *to;
    uint64_t alarms;
    bool keeps, undoes, lost;
} change;

void lifecycle_update_alarms(lifecycle *self, hub_stream *stream, const filterd_estimate *estimate,
                             bool has_reading)
{
    pubsub_event event = {.kind = PUBSUB_ALARM,
                          .t = estimate->t,
                          .seq = estimate->seq,
                          .alarm = "silent",
                          .estimate = estimate};
    if (stream->silent && has_reading)
        publish(self, stream, event);
    hub_set_alarms(stream, estimate->alarms, stream->silent && !has_reading);
    for (uint64_t left = estimate->alarms_changed; left; left &= left - 1) {
        size_t alarm = (size_t)__builtin_ctzll(left);
        event.alarm = alarm_name(stream->model->info, alarm);
        event.on = estimate->alarms >> alarm & 1;
        publish(self, stream, event);
    }
}

static void restore_alarms(lifecycle *self, hub_stream *stream)
{
    uint64_t before = stream->alarms;
    hub_restore_alarms(stream, stream->silent);
    for (uint64_t left = before ^ stream->alarms; left; left &= left - 1) {
        size_t alarm = (size_t)__builtin_ctzll(left);
        announce_alarm(self, stream, alarm_name(stream->model->info, alarm),
                       stream->alarms >> alarm & 1);
    }
}

/* The bit of the alarm of that name, or 0. */
static uint64_t alarm_bit(const filterd_model_info *info, const char *name)
{
    for (size_t place = 0; place < info->alarms; place++)
        if (!strcmp(alarm_name(info, place), name))
            return UINT64_C(1) << place;
    return 0;
}

/* Turns off the alarms that the new version lacks. Returns the others, as its bits. */
static uint64_t carry_alarms(lifecycle *self, hub_stream *stream, const filterd_model_info *new)
{
    const filterd_model_info *old = named_stream_info(&stream->named);
    uint64_t staying = stream->alarms, carried = 0;
    for (uint64_t left = stream->alarms; left; left &= left - 1) {
        const char *name = alarm_name(old, (size_t)__builtin_ctzll(left));
        uint64_t bit = alarm_bit(new, name);
        carried |= bit;
        if (!bit) {
            staying &= ~(left & -left);
            announce_alarm(self, stream, name, false);
        }
    }
    if (stream->silent && !new->spec->silent)
        announce_alarm(self, stream, "silent", false);
    hub_set_alarms(stream, staying, stream->silent && new->spec->silent);
    return carried;
}

/* An edited threshold takes effect at once, since the next tick may be far off. */
static void review_alarms(lifecycle *self, hub_stream *stream)
{
    if (!stream->model->info->alarms)
        return;
    uint64_t before = stream->alarms,
             on = filterd_engine_alarms(batch_engine(self->batch, stream->model),
                                        stream->named.state);
    hub_set_alarms(stream, on, stream->silent);
    for (uint64_t left = before ^ on; left; left &= left - 1) {
        size_t alarm = (size_t)__builtin_ctzll(left);
        filterd_stream_turn_alarm(stream->named.state, alarm, on >> alarm & 1);
        announce_alarm(self, stream, alarm_name(stream->model->info, alarm), on >> alarm & 1);
    }
}

static bool work_change(hub_task *task, named_stream *stream, filterd_engine *engine)
{
    const change *self = (change *)task;
    if (self->kind == STREAM_KEEP)
        return named_stream_keep(stream, self->now);
    if (self->kind == STREAM_REVERT)
        return named_stream_revert(stream, engine, self->t);
    if (self->kind == STREAM_RESET)
        named_stream_reset(stream);
    else
        named_stream_drop_undo(stream);
    return true;
}

/* Without memory for a copy there is no way back, but the stream goes on. */
static void end_change(hub_task *task, hub_stream *stream, bool worked)
{
    const change *self = (change *)task;
    bool ends_switch = self->kind == STREAM_REVERT && self->t == INT64_MAX;
    if (ends_switch)
        lifecycle_record(self->life, stream, STREAM_NAMED, 0);
    if (worked)
        lifecycle_record(self->life, stream, self->kind, self->t);
    if (self->kind == STREAM_RESET) {
        health_forget_fit(&stream->health);
        announce(self->life, stream, (pubsub_event){.kind = PUBSUB_RESET});
    }
    if (self->kind == STREAM_REVERT && worked)
        restore_alarms(self->life, stream);
    if (ends_switch)
        review_alarms(self->life, stream);
}

static void change_state(lifecycle *self, hub_stream *stream, stream_record_kind kind, int64_t t)
{
    change made = {
        {sizeof made, .work = work_change, .end = end_change, .runs_ticks = kind == STREAM_REVERT},
        .life = self,
        .kind = kind,
        .t = t,
        .now = running(self)};
    hub_run_task(self->hub, stream, &made.task);
}

void lifecycle_reset(lifecycle *self, hub_stream *stream)
{
    change_state(self, stream, STREAM_RESET, 0);
}

void lifecycle_hold_version(hub_stream *stream)
{
    if (stream->model == stream->model->current)
        stream->model = hub_model_hold(stream->model, filterd_stream_model(stream->named.state));
}

static void release_version(lifecycle *self, hub_model *model)
{
    if (model == model->current || --model->users)
        return;
    batch_forget_model(self->batch, model);
    hub_model_drop(model);
}

void lifecycle_release_version(lifecycle *self, hub_stream *stream)
{
    hub_model *held = stream->model, *current = held->current;
    if (held->model != current->model) {
        current->switching = current->deferred = true;
        current->next_sweep = 0;
    }
    stream->model = current;
    release_version(self, held);
}

static void begin_switch(hub_task *task, hub_stream *stream)
{
    change *self = (change *)task;
    const filterd_model_info *new = self->to->info;
    const filterd_stream *kept = kept_state(self->life, stream);
    bool displaces = !stream_models_agree(named_stream_info(&stream->named), new);
    if (self->to != self->to->current)
        lifecycle_hold_version(stream);
    self->keeps = displaces && !kept;
    self->undoes = displaces && kept &&
                   stream_models_agree(filterd_model_describe(filterd_stream_model(kept)), new);
    if (self->keeps)
        lifecycle_record(self->life, stream, STREAM_KEEP, 0);
    self->alarms = carry_alarms(self->life, stream, new);
}

static bool work_switch(hub_task *task, named_stream *stream, filterd_engine *engine)
{
    (void)engine;
    const change *self = (change *)task;
    if (self->keeps && !named_stream_keep(stream, self->now))
        named_stream_drop_undo(stream);
    return named_stream_switch(stream, self->to->model, self->now);
}

static void end_switch(hub_task *task, hub_stream *stream, bool worked)
{
    change *self = (change *)task;
    hub_model *current = self->to->current;
    release_version(self->life, stream->model);
    stream->model = self->to->model == current->model ? current : self->to;
    if (stream->model != self->to)
        release_version(self->life, self->to);
    self->lost = !worked;
    if (!worked) {
        log_limited("%s: out of memory in a reload; the stream is forgotten", stream->named.name);
        hub_remove(self->life->hub, stream);
        return;
    }
    hub_set_alarms(stream, self->alarms, stream->silent);
    /* The switch is recorded with its undo, so that a restart before then does both again. */
    if (self->undoes) {
        change_state(self->life, stream, STREAM_REVERT, INT64_MAX);
        return;
    }
    lifecycle_record(self->life, stream, STREAM_NAMED, 0);
    if (self->keeps && !stream->named.undo)
        lifecycle_record(self->life, stream, STREAM_DROP_UNDO, 0);
    review_alarms(self->life, stream);
}

bool lifecycle_switch(lifecycle *self, hub_stream *stream)
{
    hub_model *to = stream->model->current;
    health_forget_fit(&stream->health);
    /* A copy has no state to lose, and its alarms are announced by the hub that runs it. */
    if (self->mirrors) {
        bool switched = named_stream_switch(&stream->named, to->model, 0);
        named_stream_drop_undo(&stream->named);
        hub_restore_alarms(stream, stream->silent && to->info->spec->silent);
        if (!switched)
            hub_remove(self->hub, stream);
        return switched;
    }
    if (hub_task_would_wait(self->hub, stream)) {
        lifecycle_hold_version(stream);
        to = hub_model_hold(to, to->model);
    }
    change made = {{sizeof made, begin_switch, work_switch, end_switch, .version = to->model},
                   .life = self,
                   .now = running(self),
                   .to = to};
    hub_run_task(self->hub, stream, &made.task);
    return !made.lost;
}

/* How long the stream's undo is still kept. */
static int64_t undo_left(const lifecycle *self, const hub_stream *stream)
{
    const stream_undo *undo = stream->named.undo;
    if (!undo || undo->until > self->clock.running)
        return undo ? undo->until - self->clock.running : INT64_MAX;
    /* A slow sensor's next tick may be far off, and only that can show the last to be misdated. */
    bool ahead =
        filterd_stream_time(stream->named.state) > hub_clock_wall(&self->clock) + LIFECYCLE_AHEAD;
    return undo->state && !undo->closed && ahead ? STREAM_UNDO_TIME : 0;
}

static int64_t silence_left(const lifecycle *self, const hub_stream *stream)
{
    return stream->silent || !stream->model->serving
               ? INT64_MAX
               : named_stream_time_left(&stream->named, stream->model->info->spec->silent,
                                        self->clock.running);
}

static int64_t life_left(const lifecycle *self, const hub_stream *stream)
{
    return named_stream_time_to_expiry(&stream->named, stream->model->info->spec->expire,
                                       self->clock.running);
}

int64_t lifecycle_wait(const lifecycle *self, const hub_stream *stream)
{
    if (self->mirrors)
        return INT64_MAX;
    int64_t wait = silence_left(self, stream), life = life_left(self, stream),
            undo = undo_left(self, stream);
    wait = life < wait ? life : wait;
    return undo < wait ? undo : wait;
}

bool lifecycle_sweep(lifecycle *self, hub_stream *stream)
{
    if (self->mirrors)
        return true;
    if (!silence_left(self, stream)) {
        hub_set_alarms(stream, stream->alarms, true);
        announce_alarm(self, stream, "silent", true);
    }
    if (!life_left(self, stream)) {
        announce(self, stream, (pubsub_event){.kind = PUBSUB_EXPIRED});
        return false;
    }
    if (!undo_left(self, stream))
        change_state(self, stream, STREAM_DROP_UNDO, 0);
    return true;
}

/* How far a tick at t was ahead of the clock when it arrived; 0 if it was not. */
static int64_t lead(int64_t t, int64_t arrived)
{
    return t > arrived && arrived > 0 ? t - arrived : 0;
}

date_verdict lifecycle_judge_date(const lifecycle *self, const hub_stream *stream, int64_t t,
                                  bool untimed, int64_t now)
{
    const filterd_stream *kept = kept_state(self, stream);
    int64_t newest = filterd_stream_time(stream->named.state), arrived = stream->named.seen;
    if (stream->queued && stream->queued->newest > newest) {
        newest = stream->queued->newest;
        arrived = now;
    }
    if (t >= newest) {
        bool jumps = lead(t, now) - LIFECYCLE_AHEAD > lead(newest, arrived);
        return jumps && !kept && newest != INT64_MIN ? DATE_JUMPS_AHEAD : DATE_PLAIN;
    }
    int64_t late = untimed ? 0 : stream->model->info->spec->late;
    if (lead(newest, now) <= LIFECYCLE_AHEAD || t >= newest - LIFECYCLE_AHEAD - late)
        return DATE_PLAIN;
    if (!kept) /* then the tick must be much nearer to the clock than the stream is */
        return t > now - (newest - now) / 2 && t < now + (newest - now) / 2 ? DATE_RETURNS
                                                                            : DATE_PLAIN;
    const stream_undo *undo = stream->named.undo;
    if (untimed && undo->until - running(self) > STREAM_UNDO_TIME - UNTIMED_PATIENCE)
        return DATE_PLAIN;
    int64_t before = filterd_stream_time(kept);
    return t >= before && lead(t, now) - LIFECYCLE_AHEAD <= lead(before, undo->seen) ? DATE_RETURNS
                                                                                     : DATE_PLAIN;
}

void lifecycle_follow_date(lifecycle *self, hub_stream *stream, date_verdict verdict, int64_t t)
{
    if (verdict == DATE_JUMPS_AHEAD) {
        change_state(self, stream, STREAM_KEEP, 0);
        return;
    }
    log_limited("%s: a tick is %.0f s before the last, which was ahead of the clock; %s",
                stream->named.name,
                ((double)filterd_stream_time(stream->named.state) - (double)t) / DURATION_SECOND,
                kept_state(self, stream) ? "what was dated ahead is taken back"
                                         : "the stream's time is set back");
    if (stream->named.undo && stream->named.undo->state && !kept_state(self, stream))
        change_state(self, stream, STREAM_DROP_UNDO, 0);
    change_state(self, stream, STREAM_REVERT, t);
}
