#include "daemon/hub/lifecycle.h"

#include "daemon/base/log.h"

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

static const char *alarm_name(const filterd_model_info *info, size_t index)
{
    return info->spec->alarms.items[index].name.text;
}

void lifecycle_reset(lifecycle *self, hub_stream *stream)
{
    named_stream_reset(&stream->named);
    health_forget_fit(&stream->health);
    lifecycle_record(self, stream, STREAM_RESET, 0);
    announce(self, stream, (pubsub_event){.kind = PUBSUB_RESET});
}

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

/* Without memory for the copy there is no way back, but the stream goes on. */
static void keep(lifecycle *self, hub_stream *stream)
{
    if (named_stream_keep(&stream->named, running(self)))
        lifecycle_record(self, stream, STREAM_KEEP, 0);
}

static void drop_undo(lifecycle *self, hub_stream *stream)
{
    named_stream_drop_undo(&stream->named);
    lifecycle_record(self, stream, STREAM_DROP_UNDO, 0);
}

static void revert(lifecycle *self, hub_stream *stream, int64_t t)
{
    if (stream->named.undo && stream->named.undo->state && !kept_state(self, stream))
        drop_undo(self, stream);
    if (!named_stream_revert(&stream->named, batch_engine(self->batch, stream->model), t))
        return;
    lifecycle_record(self, stream, STREAM_REVERT, t);
    uint64_t before = stream->alarms;
    hub_restore_alarms(stream, stream->silent);
    for (uint64_t left = before ^ stream->alarms; left; left &= left - 1) {
        size_t alarm = (size_t)__builtin_ctzll(left);
        announce_alarm(self, stream, alarm_name(stream->model->info, alarm),
                       stream->alarms >> alarm & 1);
    }
}

/* Alarms that are on stay so if the version in force has their names, and are otherwise turned
 * off. */
static void carry_alarms(lifecycle *self, hub_stream *stream, const filterd_model_info *old)
{
    const filterd_model_info *new = stream->model->info;
    uint64_t on = 0;
    for (uint64_t left = stream->alarms; left; left &= left - 1) {
        const char *name = alarm_name(old, (size_t)__builtin_ctzll(left));
        size_t place = 0;
        while (place < new->alarms && strcmp(alarm_name(new, place), name) != 0)
            place++;
        if (place < new->alarms)
            on |= UINT64_C(1) << place;
        else
            announce_alarm(self, stream, name, false);
    }
    if (stream->silent && !new->spec->silent)
        announce_alarm(self, stream, "silent", false);
    hub_set_alarms(stream, on, stream->silent && new->spec->silent);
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

bool lifecycle_switch(lifecycle *self, hub_stream *stream)
{
    const filterd_model_info *old = named_stream_info(&stream->named), *new = stream->model->info;
    const filterd_stream *kept = kept_state(self, stream);
    bool displaces = !stream_models_agree(old, new);
    bool undoes = displaces && kept &&
                  stream_models_agree(filterd_model_describe(filterd_stream_model(kept)), new);
    health_forget_fit(&stream->health);
    /* A copy has no state to lose, and its alarms are announced by the hub that runs it. */
    if (self->mirrors) {
        bool switched = named_stream_switch(&stream->named, stream->model->model, 0);
        named_stream_drop_undo(&stream->named);
        hub_restore_alarms(stream, stream->silent && new->spec->silent);
        return switched;
    }
    if (displaces && !kept)
        keep(self, stream);
    carry_alarms(self, stream, old);
    if (!named_stream_switch(&stream->named, stream->model->model, running(self)))
        return false;
    lifecycle_record(self, stream, STREAM_NAMED, 0);
    if (undoes)
        revert(self, stream, INT64_MAX);
    review_alarms(self, stream);
    return true;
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
        drop_undo(self, stream);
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
        keep(self, stream);
        return;
    }
    log_limited("%s: a tick is %.0f s before the last, which was ahead of the clock; %s",
                stream->named.name,
                ((double)filterd_stream_time(stream->named.state) - (double)t) / DURATION_SECOND,
                kept_state(self, stream) ? "what was dated ahead is taken back"
                                         : "the stream's time is set back");
    revert(self, stream, t);
}
