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

/* Leaves in out the newest tick's new estimate, or a refusal. */
static void recompute(filterd_engine *engine, const filterd_tick *tick, size_t position,
                      filterd_estimate *out)
{
    filterd_stream *stream = tick->stream;
    const history_snapshot *snapshot = history_before(stream, position);
    size_t newest = history_count(stream) - 1;
    if (!restore(stream, &snapshot->state))
        return;
    for (size_t i = snapshot->position; i < position; i++)
        late_replay(engine, stream, history_at(stream, i), &engine->results[FILTERD_MAX_BATCH]);
    if (!save(stream, &engine->before_late))
        return;
    block_run_alone(engine, tick, out);
    if (out->status != FILTERD_ACCEPTED)
        return;
    for (size_t i = position; i < newest; i++)
        late_replay(engine, stream, history_at(stream, i), out);
    engine->mode = RUN_REPLAY;
    late_replay(engine, stream, history_at(stream, newest), out);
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
    /* Alarms on a learned engine's mean need its estimates all the way. */
    engine->mode = engine->model->info.alarms && !engine->lanes ? RUN_REPLAY : RUN_REPLAY_QUIET;
    recompute(engine, tick, position, out);
    engine->mode = RUN_LIVE;
    if (out->status != FILTERD_ACCEPTED) {
        restore(stream, &engine->undo);
        return;
    }
    out->seq = stream->head.seq = before.seq + 1;
    out->alarms_changed = out->alarms ^ before.alarms;
    out->flags |= FILTERD_FLAG_LATE;
    history_insert(stream, position, tick->t, tick->values, &engine->before_late);
}
