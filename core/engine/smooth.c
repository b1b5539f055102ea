/* Replays a stream's history on a copy, noting what each tick did, and then goes back over it. */

#include <math.h>
#include <stdlib.h>

#include "core/engine/work.h"

/* What the engine itself notes of a tick. */
typedef struct {
    stream_head head;
    bool starts;
    size_t note_at[FILTERD_ENGINES]; /* in each filter's notes */
    double path[];
} tick_record;

typedef struct {
    filterd_engine *engine;
    filterd_stream *copy;
    filterd_estimate *estimates;
    size_t count;
    size_t first; /* of the run that is being smoothed */
    char *records;
    size_t record_size;
    filterd_bytes notes[FILTERD_ENGINES];
} replay;

static tick_record *record_at(const replay *r, size_t i)
{
    return (tick_record *)(r->records + i * r->record_size);
}

static bool smooths(const filterd_engine *engine, size_t kind)
{
    return engine->work[kind] && engine_methods(engine, kind)->smooth;
}

static void replay_and_note(replay *r, const history_tick *kept)
{
    filterd_engine *engine = r->engine;
    filterd_estimate *out = &r->estimates[r->count];
    late_replay(engine, r->copy, kept, out);
    if (out->status != FILTERD_ACCEPTED)
        return;
    out->seq = kept->seq;
    tick_record *record = record_at(r, r->count++);
    record->head = r->copy->head;
    record->starts = engine->block.starts;
    memcpy(record->path, r->copy->data, engine->model->path.size * sizeof(double));
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        record->note_at[kind] = r->notes[kind].size;
        if (smooths(engine, kind) && !(out->flags & FILTERD_FLAG_WAITING))
            engine_methods(engine, kind)->note(engine->work[kind], &engine->block, &r->notes[kind]);
    }
}

static void evaluate_outputs(void *context, size_t index, bool spilled)
{
    const replay *r = context;
    const tick_record *record = record_at(r, r->first + index);
    r->copy->head = record->head;
    memcpy(r->copy->data, record->path, r->engine->model->path.size * sizeof(double));
    variables_load(r->engine, r->copy);
    outputs_evaluate(r->engine, &r->estimates[r->first + index], spilled);
}

/* Each run of ticks from a start is smoothed by itself. notes has room for a pointer to each. */
static void smooth_runs(replay *r, size_t kind, const void **notes)
{
    for (size_t first = 0, end = 1; first < r->count; first = end++) {
        if (r->estimates[first].flags & FILTERD_FLAG_WAITING)
            continue;
        while (end < r->count && !(r->estimates[end].flags & FILTERD_FLAG_WAITING) &&
               !record_at(r, end)->starts)
            end++;
        for (size_t i = first; i < end; i++)
            notes[i - first] = r->notes[kind].data + record_at(r, i)->note_at[kind];
        r->first = first;
        filter_run run = {end - first, notes, r->estimates + first, evaluate_outputs, r};
        engine_methods(r->engine, kind)->smooth(r->engine->work[kind], &run);
    }
}

static bool smooth_history(filterd_engine *engine, const filterd_stream *stream, size_t first,
                           filterd_estimate *estimates, size_t *count)
{
    const filterd_model *model = engine->model;
    size_t end = history_count(stream);
    const history_snapshot *snapshot = history_before(stream, first);
    replay r = {.engine = engine,
                .copy = history_restore(model, snapshot),
                .estimates = estimates,
                .record_size = sizeof(tick_record) + model->path.size * sizeof(double)};
    r.records = calloc(end - first, r.record_size);
    const void **notes = calloc(end - first, sizeof *notes);
    bool ready = r.copy && r.records && notes;
    if (ready) {
        engine->mode = RUN_REPLAY_QUIET;
        for (size_t i = snapshot->position; i < first; i++)
            late_replay(engine, r.copy, history_at(stream, i), &engine->results[FILTERD_MAX_BATCH]);
        engine->mode = RUN_REPLAY;
        for (size_t i = first; i < end; i++)
            replay_and_note(&r, history_at(stream, i));
        commit_flush(engine);
        engine->mode = RUN_LIVE;
    }
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        ready = ready && !r.notes[kind].failed;
        if (ready && smooths(engine, kind))
            smooth_runs(&r, kind, notes);
        filterd_bytes_free(&r.notes[kind]);
    }
    *count = r.count;
    filterd_stream_free(r.copy);
    free(r.records);
    free(notes);
    return ready;
}

static void leave_out_filterformer(const filterd_layout *layout, filterd_estimate *out)
{
    const filterd_engine_layout *at = &layout->engine[FILTERD_FILTERFORMER];
    out->engines &= ~(1U << FILTERD_FILTERFORMER);
    out->alarms_changed = 0;
    for (size_t i = 0; i < at->states + at->states * at->states + (at->w2 != 0); i++)
        out->values[at->mean + i] = NAN;
}

filterd_estimate *filterd_engine_smooth(filterd_engine *engine, const filterd_stream *stream,
                                        size_t wanted, size_t *count, filterd_error *error)
{
    const filterd_model_info *info = &engine->model->info;
    if (!smooths(engine, FILTERD_REFERENCE) && !smooths(engine, FILTERD_VARIATIONAL)) {
        filterd_error_set(error, 0,
                          "the model has no engine that smooths: the Filterformer only filters");
        return NULL;
    }
    size_t kept = history_count(stream), size = info->layout.size;
    size_t taken = kept < info->history ? kept : info->history;
    taken = wanted < taken ? wanted : taken;
    size_t room = taken + 1;
    filterd_estimate *estimates = calloc(room, sizeof *estimates + size * sizeof(double)), last;
    for (size_t i = 0; estimates && i < room; i++)
        estimates[i].values = (double *)(estimates + room) + i * size;

    *count = 0;
    if (!estimates || (taken && !smooth_history(engine, stream, kept - taken, estimates, count))) {
        filterd_error_set(error, 0, "there is no memory to smooth %zu ticks", taken);
        free(estimates);
        return NULL;
    }
    /* Without a history there is still the newest tick, where smoothing is filtering. */
    if (!taken && wanted && filterd_stream_last(stream, &last)) {
        last.values = memcpy(estimates[0].values, last.values, size * sizeof(double));
        estimates[(*count)++] = last;
    }
    for (size_t i = 0; i < *count; i++)
        leave_out_filterformer(&info->layout, &estimates[i]);
    return estimates;
}
