/* Runs the reference filter on the seated ticks. */

#include <math.h>

#include "core/engine/work.h"
#include "core/linalg/packed.h"

void group_predict(filterd_engine *engine)
{
    reference_lanes *lanes = engine->lanes;
    const filterd_model *model = engine->model;
    size_t n = model->system.n;
    /* An empty lane repeats the first, which keeps its numbers tame and its gap no longer. */
    const double *laws[LANES_MAX_WIDTH];
    for (size_t k = 0; k < engine->width; k++) {
        laws[k] = engine->seats[k < engine->seated ? k : 0].tick->stream->data + model->stream.law;
        if (k >= engine->seated)
            lanes->dt[k] = lanes->dt[0];
    }
    lanes->kernel->gather(system_law_size(n), laws, lanes->law);
    lanes->kernel->predict(lanes);

    for (size_t k = 0; k < engine->seated; k++) {
        engine_seat *seat = &engine->seats[k];
        if (seat->starts) {
            lanes_write(lanes, lanes->law, k, system_law_size(n), seat->law.law);
            lanes->faults[k] = 0;
        } else if (seat->law.rank) {
            stream_belief(seat->tick->stream, &seat->law);
            lanes_read(lanes, lanes->step, k, n * n, engine->scratch);
            belief_map_diffuse(&seat->law, engine->scratch);
        }
    }
}

/* Which of lane k's channels read something not yet determined, one bit each. */
static uint64_t diffuse_channels(const filterd_engine *engine, size_t k)
{
    const reference_lanes *lanes = engine->lanes;
    const reference_system *sys = lanes->sys;
    uint64_t diffuse = 0;
    for (size_t j = 0; j < sys->channels; j++) {
        lanes_read(lanes, lanes->coefficients + (sys->H + j * sys->n) * lanes->width, k, sys->n,
                   engine->scratch);
        if (!isnan(lanes->y[j * lanes->width + k]) &&
            belief_is_diffuse_along(&engine->seats[k].law, engine->scratch))
            diffuse |= UINT64_C(1) << j;
    }
    return diffuse;
}

/* The lanes knew nothing of the diffuse part: this does lane k's update again, from the predicted
 * law in its seat and the rows that the lanes made. */
static void update_diffuse(filterd_engine *engine, size_t k, uint64_t diffuse)
{
    reference_lanes *lanes = engine->lanes;
    const reference_system *sys = lanes->sys;
    size_t n = sys->n, width = lanes->width;
    belief *b = &engine->seats[k].law;
    double *predicted = engine->scratch, *row = predicted + n;
    double *innovation = lanes->result + lanes_innovation_at(sys) * width + k;
    memcpy(predicted, b->law, n * sizeof *predicted);
    for (size_t j = 0; j < sys->channels; j++) {
        lanes_read(lanes, lanes->rows + j * (n + 1) * width, k, n + 1, row);
        for (size_t i = 0; i < n; i++)
            row[n] -= row[i] * (b->law[i] - predicted[i]);
        belief_observe(b, row, lanes->row_noise[j * width + k], row[n]);
        if (diffuse >> j & 1)
            innovation[j * width] = NAN;
    }
    for (size_t i = sys->states; i < n; i++)
        if (!isnan(lanes->y[(i - sys->states) * width + k])) {
            b->law[i] = 0;
            for (size_t j = i; j < n; j++)
                b->law[n + packed_at(i, j)] = 0;
        }
    lanes_write(lanes, lanes->law, k, system_law_size(n), b->law);
    innovation[sys->channels * width] = innovation[(sys->channels + 1) * width] = NAN;
    lanes->faults[k] = (int)lanes->faults[k] & ~LANES_CONTRADICTS;
}

static void filter(filterd_engine *engine)
{
    reference_lanes *lanes = engine->lanes;
    group_predict(engine);
    lanes->kernel->innovate(lanes);

    uint64_t diffuse[LANES_MAX_WIDTH];
    for (size_t k = 0; k < engine->seated; k++) {
        belief *law = &engine->seats[k].law;
        diffuse[k] = law->rank ? diffuse_channels(engine, k) : 0;
        if (lanes->wants_spread)
            gate_apply(engine, k, diffuse[k]);
        if (diffuse[k])
            lanes_read(lanes, lanes->law, k, system_law_size(law->n), law->law);
    }
    lanes->kernel->update(lanes);
    for (size_t k = 0; k < engine->seated; k++)
        if (diffuse[k])
            update_diffuse(engine, k, diffuse[k]);
    lanes->kernel->report(lanes);
}

/* Refuses a seat's tick for its faults, unless it returns true: then a restart may cure them. */
static bool judge(const filterd_engine *engine, const engine_seat *seat, int faults)
{
    const model_stage *stages = engine->model->stages;
    const char *cause = "the estimate is too large for a double";
    bool from_past = true;
    if (faults & LANES_BAD_Q) {
        cause = "steps.Q is not symmetric and positive semi-definite here";
        from_past = stages[STAGE_STEP].reads_past;
    } else if (faults & LANES_BAD_R) {
        cause = "samples.R is not symmetric and positive semi-definite here";
        from_past = stages[STAGE_READ].reads_past;
    }
    admit_refuse(seat->out, FILTERD_REFUSED_FORMULA, cause);
    return from_past && !seat->starts;
}

void group_run(filterd_engine *engine)
{
    size_t seated = engine->seated;
    reference_lanes *lanes = engine->lanes;
    if (!lanes || !seated) {
        for (size_t k = 0; k < seated; k++) {
            commit_begin(engine, engine->seats[k].tick);
            commit_filtered(engine, &engine->seats[k]);
        }
        engine->seated = 0;
        return;
    }
    filter(engine);

    const filterd_model *model = engine->model;
    double *laws[LANES_MAX_WIDTH], *results[LANES_MAX_WIDTH];
    size_t restarts[LANES_MAX_WIDTH], restart_count = 0;
    for (size_t k = 0; k < engine->width; k++) {
        laws[k] = results[k] = engine->scratch;
        if (k >= seated)
            continue;
        const engine_seat *seat = &engine->seats[k];
        int faults = (int)lanes->faults[k];
        if (faults & ~LANES_CONTRADICTS) {
            if (judge(engine, seat, faults))
                restarts[restart_count++] = k;
            continue;
        }
        if (faults)
            seat->out->flags |= FILTERD_FLAG_OUTLIER;
        commit_begin(engine, seat->tick);
        laws[k] = seat->tick->stream->data + model->stream.law;
        results[k] = seat->out->values + model->info.layout.engine[FILTERD_REFERENCE].mean;
    }
    lanes->kernel->scatter(system_law_size(model->system.n), lanes->law, laws);
    lanes->kernel->scatter(lanes_result_size(&model->system), lanes->result, results);
    for (size_t k = 0; k < seated; k++)
        if (engine->seats[k].out->status == FILTERD_ACCEPTED)
            commit_filtered(engine, &engine->seats[k]);

    /* Each takes a seat no later than its old one, so none is lost before it is read. */
    engine->seated = 0;
    for (size_t i = 0; i < restart_count; i++)
        admit_tick(engine, engine->seats[restarts[i]].tick, engine->seats[restarts[i]].out, true);
    if (restart_count)
        group_run(engine);
}

void group_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    admit_tick(engine, tick, out, false);
    group_run(engine);
}
