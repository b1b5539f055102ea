/* Puts late ticks in their places, by replaying a copy of the stream from a snapshot before them.
 *
 * The copy stops just after a late tick, so that the next one of a backlog can go on from there. It
 * then catches up with the newest tick, and the stream takes its state. Under a pace there are no
 * backlogs, so running out of time has only one tick to take back. */

#include <math.h>

#include "core/engine/work.h"

/* A tick with at most this many after it catches up at once, so its estimate does not depend on how
 * ticks are batched. Those further behind share one catching up, at the end of their batch. */
#define SHARED_BEYOND 256

static const char NO_MEMORY[] = "there is no memory to recompute the stream";

/* After all kept ticks that are not later than t. */
static size_t position_for(const filterd_stream *stream, int64_t t)
{
    size_t low = 0, high = history_count(stream);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (history_at(stream, middle)->t > t)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool filterd_stream_has_tick(const filterd_stream *stream, int64_t t, const void *values)
{
    size_t size = stream->model->info.fields * sizeof(double);
    for (size_t at = position_for(stream, t); at-- > 0 && history_at(stream, at)->t == t;)
        if (!memcmp(history_at(stream, at)->values, values, size))
            return true;
    return false;
}

static const char *why_too_late(const filterd_stream *stream, int64_t t, size_t position)
{
    uint64_t allowed = (uint64_t)stream->model->info.spec->late;
    if (!allowed)
        return "its time is before the stream's newest, and the model has no `late`";
    if ((uint64_t)stream->head.newest - (uint64_t)t > allowed)
        return "its time is further behind the stream's newest than the model's `late`";
    size_t later = history_count(stream) - position;
    if (!later || later > history_late_limit(stream->model) ||
        history_before(stream, position)->newest > t)
        return "the stream's history does not reach back to its time";
    return NULL;
}

void late_replay(filterd_engine *engine, filterd_stream *stream, const history_tick *kept,
                 filterd_estimate *out)
{
    filterd_tick tick = {stream, kept->t, kept->values};
    block_run_alone(engine, &tick, out);
}

/* Moves the copy on to just before a position, making anew the snapshots that became void. False
 * if time runs out. */
static bool advance(filterd_engine *engine, late_backlog *backlog, size_t position)
{
    const filterd_model_info *info = &engine->model->info;
    /* Alarms on a learned filter's mean need its estimates all the way. */
    engine->mode = info->alarms && engine->model->reads_learned ? RUN_REPLAY : RUN_REPLAY_QUIET;
    filterd_estimate *unwanted = &engine->results[FILTERD_MAX_BATCH];
    for (; backlog->position < position; backlog->position++) {
        late_replay(engine, backlog->copy, history_at(backlog->stream, backlog->position),
                    unwanted);
        if (unwanted->status == FILTERD_PUT_OFF)
            break;
        history_mark(backlog->stream, backlog->position + 1, backlog->copy);
    }
    engine->mode = RUN_REPLAY;
    return backlog->position == position;
}

/* A late tick's estimate has the newest tick's time and laws, but its own readings, their scores
 * and their flags. So every reading is reported once, and alarms on `nis` see it. */
static void show_newest(const filterd_model_info *info, filterd_estimate *newest,
                        filterd_estimate *out)
{
    const uint32_t own = FILTERD_FLAG_OUTLIER | FILTERD_FLAG_SHIFT | FILTERD_FLAG_SAME_TIME |
                         FILTERD_FLAG_OUT_OF_RANGE;
    memcpy(newest->values, out->values, info->channels * sizeof(double));
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        size_t at = info->layout.engine[kind].innovation;
        if (at)
            memcpy(newest->values + at, out->values + at, (info->channels + 2) * sizeof(double));
    }
    memcpy(out->values, newest->values, info->layout.size * sizeof(double));
    out->flags = (newest->flags & ~own) | (out->flags & own) | FILTERD_FLAG_LATE;
    out->engines = newest->engines;
    out->t = newest->t;
}

static void close_backlog(filterd_engine *engine, late_backlog *backlog)
{
    filterd_stream_free(backlog->copy);
    *backlog = engine->backlogs[--engine->backlog_count];
}

/* Completes the stream and its late ticks' estimates, and closes the backlog. False if time runs
 * out, which leaves the stream's state as it was. */
static bool catch_up(filterd_engine *engine, late_backlog *backlog)
{
    const filterd_model_info *info = &engine->model->info;
    filterd_stream *stream = backlog->stream;
    const stream_head before = stream->head;
    filterd_estimate *newest = &engine->results[FILTERD_MAX_BATCH + 1];
    newest->status = FILTERD_PUT_OFF;
    if (advance(engine, backlog, history_count(stream) - 1))
        late_replay(engine, backlog->copy, history_at(stream, backlog->position), newest);
    commit_flush(engine);
    engine->mode = RUN_LIVE;
    if (newest->status == FILTERD_PUT_OFF) {
        close_backlog(engine, backlog);
        return false;
    }
    if (newest->status != FILTERD_ACCEPTED) { /* a late input has left it without a value */
        *newest = (filterd_estimate){
            .t = before.newest, .flags = FILTERD_FLAG_WAITING, .values = newest->values};
        for (size_t i = 0; i < info->layout.size; i++)
            newest->values[i] = NAN;
    }
    stream_take_live(stream, backlog->copy);
    stream->head.seq = before.seq;
    stream->head.newest = before.newest;

    uint64_t alarms = before.alarms, replayed = stream->head.alarms;
    for (size_t i = backlog->first; i <= backlog->last; i++) {
        filterd_estimate *out = &engine->batch_results[i];
        if (engine->batch[i].stream != stream || out->status != FILTERD_ACCEPTED)
            continue;
        show_newest(info, newest, out);
        out->alarms = out->flags & FILTERD_FLAG_WAITING
                          ? alarms
                          : outputs_alarms(engine, stream, out, replayed);
        out->alarms_changed = out->alarms ^ alarms;
        alarms = out->alarms;
    }
    stream->head.alarms = alarms;
    history_trim(stream);
    close_backlog(engine, backlog);
    return true;
}

static late_backlog *find_backlog(filterd_engine *engine, const filterd_stream *stream)
{
    for (size_t i = 0; i < engine->backlog_count; i++)
        if (engine->backlogs[i].stream == stream)
            return &engine->backlogs[i];
    return NULL;
}

void late_catch_up(filterd_engine *engine, const filterd_stream *stream)
{
    late_backlog *backlog = find_backlog(engine, stream);
    if (backlog)
        catch_up(engine, backlog);
}

/* Gives the backlog a copy from the last snapshot before a position, unless it has one as near. */
static bool start_before(late_backlog *backlog, size_t position)
{
    const history_snapshot *snapshot = history_before(backlog->stream, position);
    if (backlog->copy && backlog->position >= snapshot->position && backlog->position <= position)
        return true;
    filterd_stream *copy = history_restore(backlog->stream->model, snapshot);
    if (!copy)
        return false;
    filterd_stream_free(backlog->copy);
    backlog->copy = copy;
    backlog->position = snapshot->position;
    return true;
}

void late_insert(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    filterd_stream *stream = tick->stream;
    size_t position = position_for(stream, tick->t), index = (size_t)(tick - engine->batch);
    const char *cause = why_too_late(stream, tick->t, position);
    if (cause) {
        admit_refuse(out, FILTERD_REFUSED_LATE, cause);
        return;
    }
    bool shares = history_count(stream) - position > SHARED_BEYOND;
    if (shares && engine->block.pace) {
        engine->block.puts_off = true;
        out->status = FILTERD_PUT_OFF;
        return;
    }
    filter_spend_anew(&engine->block);
    engine->block.spent = BYTE_NS * (double)history_to_move(stream);
    late_backlog fresh = {.stream = stream, .first = index}, *open = find_backlog(engine, stream);
    late_backlog *backlog = open ? open : &fresh;
    admit_refuse(out, FILTERD_REFUSED_MEMORY, NO_MEMORY);
    if (!history_reserve(stream) || !start_before(backlog, position))
        return;
    out->status = FILTERD_PUT_OFF;
    if (advance(engine, backlog, position))
        block_run_alone(engine, &(filterd_tick){backlog->copy, tick->t, tick->values}, out);
    engine->mode = RUN_LIVE;
    if (out->status != FILTERD_ACCEPTED) {
        filterd_stream_free(fresh.copy);
        return;
    }

    out->seq = ++stream->head.seq;
    history_insert(stream, position, tick->t, tick->values);
    history_mark(stream, ++backlog->position, backlog->copy);
    backlog->last = index;
    if (!open)
        engine->backlogs[engine->backlog_count++] = fresh;
    if (shares || catch_up(engine, find_backlog(engine, stream)))
        return;
    history_take_back(stream, position);
    stream->head.seq--;
    out->status = FILTERD_PUT_OFF;
}
