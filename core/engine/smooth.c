/* Replays a stream's history on a copy, noting what each tick did, and then goes back over it. */

#include <math.h>
#include <stdlib.h>

#include "core/engine/work.h"
#include "core/linalg/packed.h"
#include "core/reference/smoother.h"

/* What is noted of a tick, in 8-byte words: the stream's head and its data up to the learned
 * states, then the step that led to it and what was then taken off Z. */
typedef struct {
    stream_head head;
    bool starts;
    double words[];
} note;

typedef struct {
    filterd_engine *engine;
    filterd_stream *copy;
    filterd_estimate *estimates;
    size_t count;
    size_t kept_words, note_size;
    char *notes;
    char *states; /* of the variational engine, for the ticks that it ran on */
    size_t state_bytes, state_count;
} replay;

static note *note_at(const replay *r, size_t i)
{
    return (note *)(r->notes + i * r->note_size);
}

static void note_step(const filterd_engine *engine, double *step)
{
    const reference_lanes *lanes = engine->lanes;
    const reference_system *sys = lanes->sys;
    size_t n = sys->n;
    double *moved = step + system_step_size(n);
    lanes_read(lanes, lanes->step, 0, system_step_size(n), step);
    for (size_t i = 0; i < n; i++) {
        step[n * n + n + packed_at(i, i)] += engine->widened[i];
        double move = i < sys->states ? NAN : lanes->y[(i - sys->states) * LANES_BLOCK];
        moved[i] = isnan(move) ? 0 : move;
    }
}

static void replay_and_note(replay *r, const history_tick *kept)
{
    filterd_engine *engine = r->engine;
    const filterd_model *model = engine->model;
    filterd_estimate *out = &r->estimates[r->count];
    for (size_t i = 0; i < model->system.n; i++)
        engine->widened[i] = 0;
    late_replay(engine, r->copy, kept, out);
    if (out->status != FILTERD_ACCEPTED)
        return;
    out->seq = kept->seq;
    note *noted = note_at(r, r->count++);
    noted->head = r->copy->head;
    noted->starts = engine->starts;
    memcpy(noted->words, r->copy->data, r->kept_words * sizeof(double));
    if (out->flags & FILTERD_FLAG_WAITING)
        return;
    if (engine->lanes)
        note_step(engine, noted->words + r->kept_words);
    memcpy(r->states + r->state_count++ * r->state_bytes,
           r->copy->data + model->stream.learned[FILTERD_VARIATIONAL], r->state_bytes);
}

static void return_to(const replay *r, size_t i)
{
    r->copy->head = note_at(r, i)->head;
    memcpy(r->copy->data, note_at(r, i)->words, r->kept_words * sizeof(double));
}

static void smooth_reference(const replay *r)
{
    const filterd_model *model = r->engine->model;
    const filterd_engine_layout *at = &model->info.layout.engine[FILTERD_REFERENCE];
    size_t n = model->system.n;
    arena *pool = arena_new();
    smoother *back = smoother_new(n, pool);
    belief *filtered = &r->engine->law;
    const note *next = NULL;
    for (size_t i = r->count; i-- > 0;) {
        filterd_estimate *out = &r->estimates[i];
        if (out->flags & FILTERD_FLAG_WAITING)
            continue;
        return_to(r, i);
        stream_belief(r->copy, filtered);
        if (!next || next->starts) {
            smoother_begin(back, filtered);
        } else {
            const double *step = next->words + r->kept_words;
            smoother_back(back, filtered, step, step + system_step_size(n));
            smoother_report(back, at->states, out->values + at->mean, out->values + at->cov);
        }
        next = note_at(r, i);

        out->flags &= ~(uint32_t)FILTERD_FLAG_DIFFUSE;
        for (size_t k = 0; k < at->states; k++)
            if (isnan(out->values[at->mean + k]))
                out->flags |= FILTERD_FLAG_DIFFUSE;
        coefficients_load_variables(r->engine, r->copy);
        outputs_evaluate(r->engine, out);
    }
    arena_free(pool);
}

/* Each run of ticks from a start is smoothed by itself. */
static void smooth_variational(const replay *r)
{
    const learned_engine *learned = r->engine->model->learned[FILTERD_VARIATIONAL];
    const char *states = r->states;
    for (size_t first = 0, end = 1; first < r->count; first = end++) {
        if (r->estimates[first].flags & FILTERD_FLAG_WAITING)
            continue;
        while (end < r->count && !(r->estimates[end].flags & FILTERD_FLAG_WAITING) &&
               !note_at(r, end)->starts)
            end++;
        learned->methods->smooth(r->engine->learned[FILTERD_VARIATIONAL], end - first, states,
                                 r->estimates + first);
        states += (end - first) * r->state_bytes;
    }
}

static bool smooth_history(filterd_engine *engine, const filterd_stream *stream, size_t first,
                           filterd_estimate *estimates, size_t *count)
{
    const filterd_model *model = engine->model;
    const learned_engine *variational = model->learned[FILTERD_VARIATIONAL];
    size_t end = history_count(stream), n = model->system.n;
    replay r = {.engine = engine,
                .copy = filterd_stream_new(model, NULL),
                .estimates = estimates,
                .kept_words = model->stream.learned[0],
                .state_bytes = variational ? variational->state_bytes : 0};
    r.note_size = sizeof(note) + (r.kept_words + system_step_size(n) + n) * sizeof(double);
    r.notes = calloc(end - first, r.note_size);
    r.states = calloc(end - first, r.state_bytes + 1);
    const history_snapshot *snapshot = history_before(stream, first);
    bytes_reader in = {snapshot->state.data, snapshot->state.size, false};
    bool ready = r.copy && r.notes && r.states && stream_load_live(r.copy, &in);
    if (ready) {
        engine->mode = RUN_REPLAY_QUIET;
        for (size_t i = snapshot->position; i < first; i++)
            late_replay(engine, r.copy, history_at(stream, i), &engine->results[FILTERD_MAX_BATCH]);
        engine->mode = RUN_REPLAY;
        for (size_t i = first; i < end; i++)
            replay_and_note(&r, history_at(stream, i));
        commit_flush(engine);
        engine->mode = RUN_LIVE;
        if (engine->lanes)
            smooth_reference(&r);
        if (variational && variational->methods->smooth)
            smooth_variational(&r);
    }
    *count = r.count;
    filterd_stream_free(r.copy);
    free(r.notes);
    free(r.states);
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
    if (!info->has_reference && !engine->learned[FILTERD_VARIATIONAL]) {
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
