#include "core/simulate/simulator.h"

#include <math.h>

#include "core/base/rng.h"
#include "core/engine/work.h"
#include "core/simulate/invert.h"

#define START_BEHIND_FORMULA 100.0 /* a price that log and sqrt accept */

/* An input that nothing supplies is 1 + u, where u <- WANDER_KEEP u + N(0, WANDER_STEP^2). */
#define WANDER_KEEP 0.99
#define WANDER_STEP 0.03

#define UNSOLVED SIZE_MAX

struct simulator {
    const filterd_model *model;
    arena *pool;
    rng random;
    /* A real stream follows the ticks, so that coefficients see just what the filter's will. */
    filterd_engine *engine;
    filterd_stream *stream;
    size_t *solves; /* per channel: the field that gives it */
    bool *solved;   /* per field: it gives a channel */
    bool *supplied; /* per field: `given` has had it */
    double *fields, *wander;
    double *Z, *y; /* the true state, and the channels */
};

/* Each channel takes a field that no earlier one reads, so solving it leaves those as they are. */
static bool assign_fields(simulator *sim, filterd_error *error)
{
    const filterd_model *model = sim->model;
    bool *taken = arena_alloc(sim->pool, model->info.fields, sizeof *taken);
    for (size_t j = 0; j < model->info.channels; j++) {
        size_t best = UNSOLVED;
        for (size_t k = 0; k < model->channels[j].slot_count; k++) {
            size_t field = model->channels[j].slots[k] - model->field_slot;
            if (field >= model->info.fields)
                continue;
            if (!taken[field] && (best == UNSOLVED || (model->info.reads_input[best] &&
                                                       !model->info.reads_input[field])))
                best = field;
            taken[field] = true;
        }
        if (best == UNSOLVED)
            return filterd_fail(error, 0,
                                "cannot simulate: the channel `%s` has no field of its own",
                                model->info.channel_names[j]);
        sim->solves[j] = best;
        sim->solved[best] = true;
        sim->fields[best] = model->channels[j].plain ? 0 : START_BEHIND_FORMULA;
    }
    return true;
}

simulator *simulator_new(const filterd_model *model, const char *key, uint64_t seed,
                         filterd_error *error)
{
    if (!model->info.has_reference) {
        filterd_error_set(error, 0, "cannot simulate a model that has no `signal` or `steps`");
        return NULL;
    }
    size_t n = model->system.n, m = model->info.channels, fields = model->info.fields;
    arena *pool = arena_new();
    simulator *sim = arena_alloc(pool, 1, sizeof *sim);
    *sim = (simulator){
        .model = model,
        .pool = pool,
        .random = rng_new(seed, 0),
        .engine = filterd_engine_new(model),
        .stream = filterd_stream_new(model, key),
        .solves = arena_alloc(pool, m, sizeof(size_t)),
        .solved = arena_alloc(pool, fields, sizeof(bool)),
        .supplied = arena_alloc(pool, fields, sizeof(bool)),
        .fields = arena_alloc(pool, fields, sizeof(double)),
        .wander = arena_alloc(pool, fields, sizeof(double)),
        .Z = arena_alloc(pool, n, sizeof(double)),
        .y = arena_alloc(pool, m, sizeof(double)),
    };
    sim->engine->mode = RUN_REPLAY_QUIET;
    engine_hold_params(sim->engine, true);
    if (sim->stream ? assign_fields(sim, error) : filterd_fail(error, 0, "out of memory"))
        return sim;
    simulator_free(sim);
    return NULL;
}

void simulator_set_own(simulator *sim, const double *own)
{
    stream_set_own(sim->stream, own);
}

void simulator_free(simulator *sim)
{
    if (!sim)
        return;
    filterd_stream_free(sim->stream);
    filterd_engine_free(sim->engine);
    arena_free(sim->pool);
}

static void choose_inputs(simulator *sim, const double *given, bool first)
{
    const filterd_model *model = sim->model;
    for (size_t i = 0; i < model->info.fields; i++) {
        if (given && !isnan(given[i]) && (first || !sim->solved[i])) {
            sim->fields[i] = given[i];
            sim->supplied[i] = true;
        } else if (!sim->solved[i] && !sim->supplied[i]) {
            sim->wander[i] = WANDER_KEEP * sim->wander[i] + WANDER_STEP * rng_normal(&sim->random);
            sim->fields[i] =
                isnan(model->first_path[i]) ? 1 + sim->wander[i] : model->first_path[i];
        }
    }
}

static bool solve_fields(simulator *sim, filterd_error *error)
{
    const filterd_model *model = sim->model;
    double *fields = sim->engine->variables + model->field_slot;
    for (size_t j = 0; j < model->info.channels; j++) {
        size_t field = sim->solves[j];
        if (!isfinite(sim->y[j]) ||
            !invert_formula(&model->channels[j], sim->engine->variables, fields + field, sim->y[j]))
            return filterd_fail(error, 0, "cannot simulate: no value of `%s` gives %s = %g",
                                model->info.spec->fields.items[field].text,
                                model->info.channel_names[j], sim->y[j]);
        sim->fields[field] = fields[field];
    }
    return true;
}

bool simulator_next(simulator *sim, int64_t t, const double *given, double *values, double *state,
                    filterd_error *error)
{
    const filterd_model_info *info = &sim->model->info;
    bool first = sim->stream->head.phase == PHASE_NEW;
    if (t < sim->stream->head.newest)
        return filterd_fail(error, 0, "cannot simulate backwards in time");
    choose_inputs(sim, given, first);
    filterd_tick tick = {sim->stream, t, sim->fields};
    filterd_engine *engine = sim->engine;
    filterd_estimate *result = &engine->results[0];
    const char *cause = admit_preview(engine, &tick, result);
    if (first)
        memcpy(sim->y, result->values, info->channels * sizeof *sim->y);
    if (!cause)
        cause = engine_methods(engine, FILTERD_REFERENCE)
                    ->draw(engine->work[FILTERD_REFERENCE], &engine->block, &sim->random, sim->Z,
                           sim->y);
    if (cause)
        return filterd_fail(error, 0, "cannot simulate: %s", cause);
    if (!solve_fields(sim, error))
        return false;

    /* Only by its gate or its innovations can a filter change what later coefficients read, so
     * otherwise none is run. */
    bool matters = info->spec->gate.line || sim->model->reads_innovations;
    void *work[FILTERD_ENGINES];
    memcpy(work, engine->work, sizeof work);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        engine->work[kind] = kind == FILTERD_REFERENCE && matters ? work[kind] : NULL;
    block_run_alone(engine, &tick, result);
    memcpy(engine->work, work, sizeof work);
    if (result->status != FILTERD_ACCEPTED && result->status != FILTERD_REFUSED_SAME_TIME)
        return filterd_fail(error, 0, "cannot simulate: %s", result->cause);
    memcpy(values, sim->fields, info->fields * sizeof *values);
    memcpy(state, sim->Z, info->states * sizeof *state);
    return true;
}
