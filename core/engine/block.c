/* Runs the reference filter on the seated ticks. */

#include <math.h>

#include "core/engine/work.h"
#include "core/linalg/packed.h"

void block_fail(filterd_engine *engine, size_t k, const char *cause, bool from_past)
{
    if (engine->refused >> k & 1)
        return;
    admit_refuse(&engine->out[k], FILTERD_REFUSED_FORMULA, cause);
    engine->refused |= (seat_set)1 << k;
    engine->restarts |= (seat_set)(from_past && !engine->starts) << k;
}

void block_predict(filterd_engine *engine)
{
    reference_lanes *lanes = engine->lanes;
    const filterd_model *model = engine->model;
    size_t n = model->system.n;
    size_t k = lanes->count = engine->seated;
    /* An empty lane repeats the one before, which keeps its numbers tame and its gap no longer. */
    for (; k & (lanes->width - 1); k++) {
        engine->data[k] = engine->data[k - 1];
        lanes->dt[k] = lanes->dt[k - 1];
    }
    lanes->groups = k >> __builtin_ctzll(lanes->width);
    lanes->kernel->predict(lanes);

    if (engine->starts) {
        lanes_write(lanes, lanes->law, 0, system_law_size(n), engine->law.law);
        lanes->faults[0] = 0;
    } else if (engine->law.rank) {
        stream_belief(engine->ticks->stream, &engine->law);
        lanes_read(lanes, lanes->step, 0, n * n, engine->scratch);
        belief_map_diffuse(&engine->law, engine->scratch);
    }
}

/* With `path` the prior already knows the first values, and later ones count by their moves. */
static void fill_readings(const filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    for (size_t j = 0; j < model->info.channels; j++) {
        double *y = engine->lanes->y + j * LANES_BLOCK;
        size_t last = model->path.last + j;
        if (!model->system.path)
            for (size_t k = 0; k < engine->seated; k++)
                y[k] = engine->y[k][j];
        else if (engine->starts)
            y[0] = NAN;
        else
            for (size_t k = 0; k < engine->seated; k++)
                y[k] = engine->y[k][j] - engine->data[k][last];
    }
}

/* Which of a lone tick's channels read something not yet determined, one bit each. */
static uint64_t diffuse_channels(const filterd_engine *engine)
{
    const reference_lanes *lanes = engine->lanes;
    const reference_system *sys = lanes->sys;
    uint64_t diffuse = 0;
    for (size_t j = 0; j < sys->channels; j++) {
        lanes_read(lanes, lanes->coefficients + (sys->H + j * sys->n) * lanes->width, 0, sys->n,
                   engine->scratch);
        if (!isnan(lanes->y[j * LANES_BLOCK]) &&
            belief_is_diffuse_along(&engine->law, engine->scratch))
            diffuse |= UINT64_C(1) << j;
    }
    return diffuse;
}

/* The lanes knew nothing of the diffuse part: this does the update again, from the predicted law in
 * the engine and the rows that the lanes made. */
static void update_diffuse(filterd_engine *engine, uint64_t diffuse)
{
    reference_lanes *lanes = engine->lanes;
    const reference_system *sys = lanes->sys;
    size_t n = sys->n, m = sys->channels, width = lanes->width;
    belief *b = &engine->law;
    double *predicted = engine->scratch, *h = predicted + n;
    double *innovation = lanes->result + lanes_innovation_at(sys) * width;
    memcpy(predicted, b->law, n * sizeof *predicted);
    for (size_t j = 0; j < m; j++) {
        if (isfinite(innovation[j * width])) {
            double v = lanes->row_v[j * width];
            lanes_read(lanes, lanes->row_h + j * n * width, 0, n, h);
            for (size_t i = 0; i < n; i++)
                v -= h[i] * (b->law[i] - predicted[i]);
            belief_observe(b, h, lanes->row_noise[(j * m + j) * width], v);
        }
        if (diffuse >> j & 1)
            innovation[j * width] = NAN;
    }
    for (size_t i = sys->states; i < n; i++)
        if (!isnan(lanes->y[(i - sys->states) * LANES_BLOCK])) {
            b->law[i] = 0;
            for (size_t j = i; j < n; j++)
                b->law[n + packed_at(i, j)] = 0;
        }
    lanes_write(lanes, lanes->law, 0, system_law_size(n), b->law);
    innovation[m * width] = innovation[(m + 1) * width] = NAN;
    lanes->faults[0] &= ~(uint64_t)LANES_CONTRADICTS;
}

static void judge(filterd_engine *engine, size_t k, uint64_t faults)
{
    const model_stage *stages = engine->model->stages;
    if (faults & LANES_BAD_Q)
        block_fail(engine, k, "steps.Q is not symmetric and positive semi-definite here",
                   stages[STAGE_STEP].reads_past);
    else if (faults & LANES_BAD_R)
        block_fail(engine, k, "samples.R is not symmetric and positive semi-definite here",
                   stages[STAGE_READ].reads_past);
    else if (faults & LANES_OVERFLOW)
        block_fail(engine, k, "the estimate is too large for a double", true);
    else
        engine->out[k].flags |= FILTERD_FLAG_OUTLIER;
}

static void filter(filterd_engine *engine)
{
    reference_lanes *lanes = engine->lanes;
    fill_readings(engine);
    block_predict(engine);
    lanes->kernel->innovate(lanes);

    uint64_t diffuse = engine->law.rank ? diffuse_channels(engine) : 0;
    for (size_t k = 0; lanes->wants_spread && k < engine->seated; k++)
        if (!(engine->refused >> k & 1))
            gate_apply(engine, k, diffuse);
    if (diffuse)
        lanes_read(lanes, lanes->law, 0, system_law_size(engine->law.n), engine->law.law);
    lanes->kernel->update(lanes);
    if (diffuse)
        update_diffuse(engine, diffuse);
    lanes->kernel->report(lanes);
    for (size_t k = 0; lanes->faulty && k < engine->seated; k++)
        if (lanes->faults[k])
            judge(engine, k, lanes->faults[k]);
}

void block_run(filterd_engine *engine)
{
    if (engine->lanes) {
        coefficients_evaluate(engine);
        filter(engine);
    }
    commit_block(engine);

    const filterd_tick *ticks = engine->ticks;
    filterd_estimate *out = engine->out;
    for (seat_set left = engine->restarts; left; left &= left - 1) {
        size_t k = (size_t)__builtin_ctz(left);
        admit_alone(engine, &ticks[k], &out[k], true);
        if (engine->seated)
            block_run(engine);
    }
}

void block_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    admit_alone(engine, tick, out, false);
    if (engine->seated)
        block_run(engine);
}
