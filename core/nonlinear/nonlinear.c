/* Puts the Gaussian-sum filter, the particle filter and the sampler behind the table of methods. */

#include "core/nonlinear/nonlinear.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/linalg/packed.h"
#include "core/nonlinear/gaussian_sum.h"
#include "core/nonlinear/particles.h"
#include "core/nonlinear/rts.h"
#include "core/reference/prior.h"

/* With `tails` and no gate, a track is lost once a channel's own nis has been above the first for
 * more readings in a row than the second. Under a right model that is one tick in 10^15. */
#define LOST_NIS 9
#define LOST_AFTER 5

/* What one seat's tick needs and gives. */
typedef struct {
    double *coefficients;
    double *moving, *reading; /* the variables of the motion, and of the readings */
    double *law, *strikes;
    double *result; /* the reference's part of the estimate */
} seat;

typedef struct {
    const filterd_model *model;
    arena *pool;
    stage_work stages;
    size_t place[FILTER_BLOCK]; /* of each seat's coefficients */
    seat seats[FILTER_BLOCK];
    belief prior;
    gaussian_sum *gs;
    sampler *draws;
    particle_filter *particles; /* or NULL */
    particle_cloud *cloud;      /* after the tick */
} nonlinear_work;

static void *work_new(const filter *self, const filterd_model *model)
{
    const reference_system *sys = &model->system;
    size_t n = sys->n, m = sys->channels, particles = model->particles;
    arena *pool = arena_new();
    nonlinear_work *work = arena_alloc(pool, 1, sizeof *work);
    equations *eq = equations_new(model, particles ? PARTICLES_AT_ONCE : 0, pool);
    *work = (nonlinear_work){.model = model,
                             .pool = pool,
                             .stages = stage_work_new(model, pool),
                             .prior = belief_new(n, pool),
                             .gs = gaussian_sum_new(eq, pool),
                             .draws = sampler_new(eq, pool)};
    if (particles) {
        work->particles = particles_new(eq, work->draws, particles, pool);
        work->cloud = arena_alloc(pool, 1, self->state_bytes);
    }
    size_t size = sys->size + 2 * model->mean_slot + system_law_size(n) + m + n + n * n + m + 2;
    double *all = arena_alloc(pool, FILTER_BLOCK * size, sizeof *all);
    for (size_t k = 0; k < FILTER_BLOCK; k++) {
        seat *at = &work->seats[k];
        at->coefficients =
            memcpy(all + (work->place[k] = k * size), sys->value, sys->size * sizeof *all);
        at->moving = at->coefficients + sys->size;
        at->reading = at->moving + model->mean_slot;
        at->law = at->reading + model->mean_slot;
        at->strikes = at->law + system_law_size(n);
        at->result = at->strikes + m;
    }
    return work;
}

static void work_free(void *work)
{
    arena_free(((nonlinear_work *)work)->pool);
}

static model_stage_kind motion_stage(const filterd_model *model)
{
    return model->system.steps ? STAGE_STEP : STAGE_BEFORE;
}

static void run_stage(nonlinear_work *work, filter_block *block, model_stage_kind kind)
{
    const model_stage *stage = &work->model->stages[kind];
    if (!stage->slot_count)
        return;
    stage_run(&work->stages, block, kind, kind != STAGE_BEFORE,
              (stage_target){work->seats->coefficients, 1, work->place});
    for (const size_t *slot = stage->slots; slot < stage->slots + stage->slot_count; slot++)
        for (size_t k = 0; k < block->count; k++)
            (kind == STAGE_READ ? work->seats[k].reading : work->seats[k].moving)[*slot] =
                work->stages.columns[*slot * FILTER_BLOCK + k];
}

/* Finds every seat's coefficients and variables, and at a start the prior. */
static void prepare(nonlinear_work *work, filter_block *block)
{
    if (block->starts)
        prior_find(&work->stages, block, work->seats->coefficients, &work->prior);
    else
        run_stage(work, block, motion_stage(work->model));
    run_stage(work, block, STAGE_READ);
}

/* Binds the equations to the seat. */
static gaussian_sum_tick begin_tick(nonlinear_work *work, const filter_block *block, size_t k)
{
    const seat *at = &work->seats[k];
    const stream_layout *stream = &work->model->stream;
    equations_bind(work->gs->eq, at->coefficients, at->moving, at->reading);
    if (block->starts)
        return (gaussian_sum_tick){work->prior.law, work->prior.A, work->prior.rank, true,
                                   .y = block->y[k]};
    return (gaussian_sum_tick){block->data[k] + stream->law,
                               block->data[k] + stream->diffuse,
                               block->careful ? block->rank : 0,
                               false,
                               block->dt[k],
                               .y = block->y[k]};
}

static void refuse(const nonlinear_work *work, filter_block *block, size_t k)
{
    const gaussian_sum_fault *fault = &work->gs->fault;
    model_stage_kind kind = fault->in_reading ? STAGE_READ : motion_stage(work->model);
    filter_refuse(block, k, fault->cause,
                  fault->in_state || kind == STAGE_BEFORE || work->model->stages[kind].reads_past);
}

/* Angles are shown from 0 up to their period. The law keeps its count of turns, so that a state may
 * also pull back towards a direction. */
static void wrap_angles(const double *periods, size_t count, double *mean)
{
    for (size_t i = 0; i < count; i++)
        if (periods[i] > 0) {
            double rest = equations_wrap(mean[i], periods[i]);
            mean[i] = rest < 0 ? fmod(rest + periods[i], periods[i]) : rest;
        }
}

static void report(const nonlinear_work *work, double *mean, double *cov)
{
    const belief *law = &work->gs->law;
    for (size_t i = 0; i < law->n; i++)
        mean[i] = law->law[i];
    wrap_angles(work->model->info.state_periods, law->n, mean);
    belief_covariance(law, cov);
    if (law->rank)
        belief_hide_diffuse(law, law->n, mean, cov);
}

/* Steps again if the gate acts. The score stays that of the readings as they came. */
static bool apply_gate(nonlinear_work *work, filter_block *block, size_t k, gaussian_sum_tick *tick,
                       gaussian_sum_score *score)
{
    bool gated = false;
    for (size_t j = 0; j < work->model->info.channels; j++) {
        gate_verdict verdict =
            filter_gate(block, k, j, score->surprise[j], work->seats[k].strikes + j);
        gated |= verdict != GATE_PASS;
        tick->shifts |= (uint64_t)(verdict == GATE_SHIFT) << j;
    }
    if (!gated)
        return true;
    if (work->gs->eq->read_tails.count == 1) {
        double normal = filter_loglik(work->model, score->count, 0, score->nis, false);
        score->loglik += filter_loglik(work->model, score->count, 0, score->nis, true) - normal;
    }
    tick->y = block->y[k];
    return gaussian_sum_step(work->gs, tick,
                             &(gaussian_sum_score){.innovation = score->innovation});
}

/* Heavy tails take each reading of a lasting shift for one more outlier, and one Gaussian cannot
 * keep the other explanation alive. So a run of them is taken as the gate takes a shift, unless the
 * other channels then disagree. The score stays that of the readings as they came. */
static bool regain_track(nonlinear_work *work, filter_block *block, size_t k,
                         gaussian_sum_tick *tick, const gaussian_sum_score *score)
{
    const size_t m = work->model->info.channels;
    double innovation[FILTERD_MAX_CHANNELS], surprise[FILTERD_MAX_CHANNELS];
    double *strikes = work->seats[k].strikes;
    gaussian_sum_score again = {.innovation = innovation, .surprise = surprise};
    bool far = score->nis > LOST_NIS;
    if (far && !gaussian_sum_step(work->gs, tick, &again))
        return false;
    for (size_t j = 0; j < m; j++) {
        strikes[j] = block->starts ? 0 : block->data[k][work->model->stream.strikes + j];
        if (!isnan(tick->y[j]))
            strikes[j] = far && surprise[j] > LOST_NIS ? strikes[j] + 1 : 0;
        if (strikes[j] > LOST_AFTER) {
            tick->shifts |= (uint64_t)1 << j;
            strikes[j] = 0;
        }
    }
    if (!tick->shifts)
        return true;
    if (gaussian_sum_step(work->gs, tick, &again) &&
        again.nis < LOST_NIS + (double)again.count - 1) {
        block->out[k].flags |= FILTERD_FLAG_SHIFT;
        return true;
    }
    tick->shifts = 0;
    return gaussian_sum_step(work->gs, tick, &again);
}

static bool step_gaussians(nonlinear_work *work, filter_block *block, size_t k,
                           gaussian_sum_tick *tick, gaussian_sum_score *score)
{
    gaussian_sum *gs = work->gs;
    double surprise[FILTERD_MAX_CHANNELS];
    bool gates = work->model->info.spec->gate.line && !block->ungated;
    bool regains = counts_strikes(work->model) && !gates && !block->ungated;
    score->surprise = gates || block->z ? surprise : NULL;
    bool stepped = gaussian_sum_step(gs, tick, score), blames_law = false;
    bool overflows = false;
    for (size_t j = 0; j < work->model->info.channels; j++) {
        double v = score->innovation[j];
        if (block->z && stepped)
            block->z[k * work->model->info.channels + j] = copysign(sqrt(surprise[j]), v);
        overflows |= isinf(v * v) || isinf(score->nis);
        blames_law |= fabs(tick->y[j] - v) > fabs(tick->y[j]) && isinf(v * v);
    }
    if (overflows && (stepped || gs->fault.in_state)) {
        filter_refuse(block, k,
                      "a reading lies so far from its prediction that its score overflows",
                      blames_law);
    } else if (!stepped || (gates && !apply_gate(work, block, k, tick, score)) ||
               (regains && !regain_track(work, block, k, tick, score))) {
        refuse(work, block, k);
    }
    score->surprise = NULL;
    block->out[k].flags |= (score->contradicts ? FILTERD_FLAG_OUTLIER : 0) |
                           (gs->fault.cut_short ? FILTERD_FLAG_GAP : 0);
    return !(block->refused >> k & 1);
}

static bool step_particles(nonlinear_work *work, filter_block *block, const gaussian_sum_tick *tick,
                           gaussian_sum_score *score)
{
    const filter *self = work->model->filters[FILTERD_REFERENCE];
    belief *law = &work->gs->law;
    memcpy(law->law, tick->law, system_law_size(law->n) * sizeof(double));
    law->rank = 0;
    const char *cause =
        particles_step(work->particles, (particle_cloud *)(block->data[0] + self->state_at),
                       tick->starts, tick->dt, tick->y, law, work->cloud, &score->loglik);
    if (cause)
        filter_refuse(block, 0, cause, false);
    return !cause;
}

static void update(void *scratch, filter_block *block)
{
    nonlinear_work *work = scratch;
    const belief *law = &work->gs->law;
    size_t n = law->n, m = work->model->info.channels;
    prepare(work, block);
    work->gs->eq->block = block->pace ? block : NULL;
    for (size_t k = 0; k < block->count; k++) {
        if (block->refused >> k & 1)
            continue;
        const seat *at = &work->seats[k];
        work->gs->eq->seat = k;
        gaussian_sum_tick tick = begin_tick(work, block, k);
        tick.no_nis = block->no_nis >> k & 1;
        gaussian_sum_score score = {.innovation = at->result + n + n * n, .nis = NAN};
        for (size_t j = 0; j < m; j++) {
            score.innovation[j] = NAN;
            if (block->z)
                block->z[k * m + j] = NAN;
        }
        if (work->cloud)
            work->cloud->drawn = 0;
        /* Particles cannot be diffuse, so they begin once the Gaussians no longer are. */
        if (!(work->particles && !tick.rank ? step_particles(work, block, &tick, &score)
                                            : step_gaussians(work, block, k, &tick, &score)))
            continue;
        score.innovation[m] = score.nis;
        score.innovation[m + 1] = score.loglik;
        report(work, at->result, at->result + n);
        for (size_t i = 0; i < system_law_size(n); i++)
            at->law[i] = law->law[i];
        if (block->careful)
            block->rank = law->rank;
        block->out[k].flags |= law->rank ? FILTERD_FLAG_DIFFUSE : 0;
    }
    work->gs->eq->block = NULL;
}

static void commit(void *scratch, filter_block *block)
{
    const nonlinear_work *work = scratch;
    const filterd_model *model = work->model;
    const filter *self = model->filters[FILTERD_REFERENCE];
    size_t n = model->system.n, m = model->info.channels;
    for (size_t k = 0; k < block->count; k++) {
        if (block->refused >> k & 1)
            continue;
        const seat *at = &work->seats[k];
        double *data = block->data[k];
        memcpy(block->values[k] + m, at->result, (n + n * n + m + 2) * sizeof(double));
        memcpy(data + model->stream.law, at->law, system_law_size(n) * sizeof(double));
        if (counts_strikes(model))
            memcpy(data + model->stream.strikes, at->strikes, m * sizeof(double));
        for (size_t i = 0; block->careful && model->diffuse_prior && i < n * n; i++)
            data[model->stream.diffuse + i] = i < block->rank * n ? work->gs->law.A[i] : 0;
        if (work->cloud)
            memcpy(data + self->state_at, work->cloud, self->state_bytes);
    }
}

static const char *forecast(void *scratch, filter_block *block, filter_forecast out)
{
    nonlinear_work *work = scratch;
    const reference_system *sys = &work->model->system;
    gaussian_sum *gs = work->gs;
    size_t m = sys->channels;
    prepare(work, block);
    if (block->refused)
        return block->out->cause;
    gaussian_sum_tick tick = begin_tick(work, block, 0);
    if (!gaussian_sum_forecast(gs, &tick))
        return gs->fault.cause;
    report(work, out.mean, out.cov);
    belief_project(&gs->law, m, gs->linear + sys->H, out.y_mean, out.y_cov);
    for (size_t j = 0; j < m; j++)
        out.y_mean[j] += gs->linear[sys->h0 + j];
    for (size_t i = 0; i < m * m; i++)
        out.y_cov[i] += gs->linear[sys->R + i] + 0 * (out.y_mean[i / m] + out.y_mean[i % m]);
    wrap_angles(work->model->info.channel_periods, m, out.y_mean);
    return NULL;
}

/* A diffuse part of the prior is set so that the first reading is the starting level y. */
static const char *draw_start(nonlinear_work *work, rng *random, const double *y)
{
    const reference_system *sys = &work->model->system;
    const equations *eq = work->gs->eq;
    belief *prior = &work->prior;
    sampler_start(work->draws, random, 1, prior->law);
    for (size_t j = 0; prior->rank && j < sys->channels; j++) {
        const double *h = eq->coefficients + sys->H + j * sys->n;
        double expected[FILTERD_MAX_CHANNELS];
        const char *cause = sampler_read(work->draws, NULL, expected);
        if (cause)
            return cause;
        if (!belief_is_diffuse_along(prior, h))
            continue;
        belief_observe(prior, h, 0, 0);
        for (size_t i = 0; i < sys->n; i++)
            eq->points[i * eq->capacity] += prior->gain[i] * (y[j] - expected[j]);
    }
    return NULL;
}

static const char *draw(void *scratch, filter_block *block, rng *random, double *state, double *y)
{
    nonlinear_work *work = scratch;
    const equations *eq = work->gs->eq;
    size_t n = eq->sys->n;
    prepare(work, block);
    if (block->refused)
        return block->out->cause;
    begin_tick(work, block, 0);
    for (size_t i = 0; i < n; i++)
        eq->points[i * eq->capacity] = state[i];
    const char *cause = block->starts ? draw_start(work, random, y)
                                      : sampler_move(work->draws, random, 1, block->dt[0]);
    for (size_t i = 0; i < n; i++) {
        state[i] = eq->points[i * eq->capacity];
        if (!cause && !isfinite(state[i]))
            cause = "the state has left the range in which its formulas have a value";
    }
    cause = cause ? cause : sampler_read(work->draws, random, y);
    wrap_angles(work->model->info.channel_periods, eq->sys->channels, y);
    return cause;
}

/* A tick's note is the step that led to it, the law that the step began from, the filtered law and
 * its rank, and then that many columns of A. */
static void note(void *scratch, const filter_block *block, filterd_bytes *notes)
{
    nonlinear_work *work = scratch;
    const gaussian_sum *gs = work->gs;
    const stream_layout *at = &work->model->stream;
    size_t n = gs->law.n, size = system_step_size(n) + system_law_size(n), rank = gs->law.rank;
    double *step = memory_new(size, sizeof *step), *earlier = step + system_step_size(n);
    gs->kernel->link(gs->work, earlier, step);
    for (size_t i = 0; i < n; i++)
        step[n * n + n + packed_at(i, i)] += gs->widened[i];
    filterd_bytes_append(notes, step, size * sizeof *step);
    filterd_bytes_append(notes, block->data[0] + at->law, system_law_size(n) * sizeof *step);
    filterd_bytes_append(notes, &(double){(double)rank}, sizeof(double));
    filterd_bytes_append(notes, block->data[0] + at->diffuse, rank * n * sizeof *step);
    free(step);
}

static void smooth(void *scratch, const filter_run *run)
{
    const filterd_model *model = ((nonlinear_work *)scratch)->model;
    size_t n = model->system.n, size = system_law_size(n);
    arena *pool = arena_new();
    rts_smoother *back = rts_new(n, pool);
    belief law = belief_new(n, pool);
    for (size_t i = run->count; i-- > 0;) {
        const double *filtered = (const double *)run->notes[i] + system_step_size(n) + size;
        const double *step = i + 1 < run->count ? run->notes[i + 1] : NULL;
        memcpy(law.law, step ? step + system_step_size(n) : filtered, size * sizeof(double));
        law.rank = (size_t)filtered[size];
        memcpy(law.A, filtered + size + 1, law.rank * n * sizeof(double));
        if (step)
            rts_back(back, &law, step);
        else
            rts_begin(back, &law);
        filterd_estimate *out = &run->estimates[i];
        double *mean = out->values + model->info.channels;
        rts_report(back, mean, mean + n);
        wrap_angles(model->info.state_periods, n, mean);
        out->flags &= ~(uint32_t)FILTERD_FLAG_DIFFUSE;
        for (size_t j = 0; j < n; j++)
            out->flags |= isnan(mean[j]) ? FILTERD_FLAG_DIFFUSE : 0;
        run->smoothed(run->context, i, false);
    }
    arena_free(pool);
}

static void nonlinear_free(filter *self)
{
    free(self);
}

filter *nonlinear_new(filterd_model *model, filterd_error *error)
{
    static const filter_methods particle_methods = {.free = nonlinear_free,
                                                    .work_new = work_new,
                                                    .work_free = work_free,
                                                    .commit = commit,
                                                    .update = update};
    static const filter_methods methods = {.free = nonlinear_free,
                                           .work_new = work_new,
                                           .work_free = work_free,
                                           .commit = commit,
                                           .update = update,
                                           .forecast = forecast,
                                           .draw = draw,
                                           .note = note,
                                           .smooth = smooth};
    if (model->particles && model->system.path) {
        filterd_error_set(error, 0,
                          "a particle filter needs `samples`: no particle would ever "
                          "meet an exact reading of a `path`");
        return NULL;
    }
    if (!prior_compile(model, error))
        return NULL;
    filter *self = memory_new(1, sizeof *self);
    *self = (filter){.methods = &methods,
                     .states = model->system.states,
                     .system_hash = model->info.system_hash};
    if (model->particles) {
        self->methods = &particle_methods;
        self->capacity = 1;
        self->state_bytes = particle_cloud_size(self->states, model->particles);
    }
    return self;
}
