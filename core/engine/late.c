/* Puts a late tick in its place, by replaying the stream from a snapshot before it. */

#include "core/engine/work.h"

static size_t position_for(const filterd_stream *stream, int64_t t)
{
    size_t position = history_count(stream);
    while (position && history_at(stream, position - 1)->t > t)
        position--;
    return position;
}

static const char *why_too_late(const filterd_stream *stream, int64_t t)
{
    uint64_t allowed = (uint64_t)stream->model->info.spec->late;
    if (!allowed)
        return "its time is before the stream's newest, and the model has no `late`";
    if ((uint64_t)stream->head.newest - (uint64_t)t > allowed)
        return "its time is further behind the stream's newest than the model's `late`";
    size_t position = position_for(stream, t), later = history_count(stream) - position;
    if (!later || later > stream->model->tick_limit || history_before(stream, position)->newest > t)
        return "the stream's history does not reach back to its time";
    return NULL;
}

static bool restore(filterd_stream *stream, const filterd_bytes *state)
{
    bytes_reader in = {state->data, state->size, false};
    return stream_load_live(stream, &in);
}

static bool save(const filterd_stream *stream, filterd_bytes *state)
{
    state->size = 0;
    state->failed = false;
    stream_save_live(stream, state);
    return !state->failed;
}

void late_replay(filterd_engine *engine, filterd_stream *stream, const history_tick *kept,
                 filterd_estimate *out)
{
    filterd_tick tick = {stream, kept->t, kept->values};
    block_run_alone(engine, &tick, out);
}

/* Leaves in out the newest tick's new estimate, or a refusal, and in own the late tick's. */
static void recompute(filterd_engine *engine, const filterd_tick *tick, size_t position,
                      filterd_estimate *own, filterd_estimate *out)
{
    filterd_stream *stream = tick->stream;
    const filterd_model_info *info = &engine->model->info;
    const history_snapshot *snapshot = history_before(stream, position);
    filterd_estimate *unwanted = &engine->results[FILTERD_MAX_BATCH];
    size_t newest = history_count(stream) - 1;
    /* Alarms on a learned filter's mean need its estimates all the way. */
    engine_mode between = info->alarms && !info->has_reference ? RUN_REPLAY : RUN_REPLAY_QUIET;
    if (!restore(stream, &snapshot->state))
        return;
    engine->mode = between;
    for (size_t i = snapshot->position; i < position; i++)
        late_replay(engine, stream, history_at(stream, i), unwanted);
    if (!save(stream, &engine->before_late))
        return;
    engine->mode = RUN_REPLAY;
    block_run_alone(engine, tick, own);
    commit_flush(engine);
    admit_refuse(out, own->status, own->cause);
    if (own->status != FILTERD_ACCEPTED)
        return;
    engine->mode = between;
    for (size_t i = position; i < newest; i++)
        late_replay(engine, stream, history_at(stream, i), unwanted);
    engine->mode = RUN_REPLAY;
    late_replay(engine, stream, history_at(stream, newest), out);
    commit_flush(engine);
}

/* The laws are the newest tick's, but the readings, their scores and their flags the late one's. So
 * every reading is reported once, and alarms on `nis` see it. */
static void show_own_readings(filterd_engine *engine, const filterd_estimate *own,
                              filterd_estimate *out, filterd_stream *stream)
{
    const filterd_model_info *info = &engine->model->info;
    const uint32_t flags = FILTERD_FLAG_OUTLIER | FILTERD_FLAG_SHIFT | FILTERD_FLAG_SAME_TIME;
    out->flags = (out->flags & ~flags) | (own->flags & flags) | FILTERD_FLAG_LATE;
    memcpy(out->values, own->values, info->channels * sizeof(double));
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        size_t at = info->layout.engine[kind].innovation;
        if (at)
            memcpy(out->values + at, own->values + at, (info->channels + 2) * sizeof(double));
    }
    if (info->alarms && !(out->flags & FILTERD_FLAG_WAITING))
        out->alarms = stream->head.alarms =
            outputs_alarms(engine, out, stream->head.spilled, stream->head.alarms);
}

void late_insert(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    filterd_stream *stream = tick->stream;
    const char *cause = why_too_late(stream, tick->t);
    if (cause) {
        admit_refuse(out, FILTERD_REFUSED_LATE, cause);
        return;
    }
    admit_refuse(out, FILTERD_REFUSED_MEMORY, "there is no memory to recompute the stream");
    if (!save(stream, &engine->undo))
        return;
    stream_head before = stream->head;
    size_t position = position_for(stream, tick->t);
    filterd_estimate *own = &engine->results[FILTERD_MAX_BATCH + 1];
    recompute(engine, tick, position, own, out);
    engine->mode = RUN_LIVE;
    if (out->status != FILTERD_ACCEPTED) {
        restore(stream, &engine->undo);
        return;
    }
    show_own_readings(engine, own, out, stream);
    out->seq = stream->head.seq = before.seq + 1;
    out->alarms_changed = out->alarms ^ before.alarms;
    history_insert(stream, position, tick->t, tick->values, &engine->before_late);
}
