/* One tick by itself, tried in more and more bits until they are enough. */

#include <math.h>
#include <stdlib.h>

#include "core/reference/prior.h"
#include "core/reference/work.h"

/* A law stays in wide numbers while it is thinner than this, and a reading sharper. The lanes
 * give up 6 bits later, so a stream does not go to and fro. */
#define SPILL_BEYOND 42

/* About what a product and a sum of wide numbers cost. */
#define DOUBLE_NS 1
#define MPFR_NS 30

static const char TOO_LARGE[] = "the estimate is too large for a double";

/* What the tries at one tick share. */
typedef struct {
    reference_work *work;
    filter_block *block;
    double y[FILTERD_MAX_CHANNELS]; /* as work->y, before the gate */
    gate_verdict verdicts[FILTERD_MAX_CHANNELS];
    bool judged, gated;
} careful_tick;

typedef struct {
    size_t count;
    double nis, log_det;
    bool unscored;    /* a reading was diffuse or known */
    bool contradicts; /* one that was known is another */
} tick_score;

bool careful_prepare(reference_work *work, filter_block *block)
{
    stage_run_tick(&work->stages, block, stage_plain(work->coefficients));
    if (block->starts)
        prior_find(&work->stages, block, work->coefficients, &work->prior);
    else if (!block->refused)
        stepper_find(&work->stepper, work->coefficients, block->dt[0]);
    if (!block->starts && work->stepper.bad_noise)
        filter_refuse(block, 0, "steps.Q is not symmetric and positive semi-definite here",
                      work->model->stages[STAGE_STEP].reads_past);
    return !block->refused;
}

static long first_bits(const reference_work *work, const filter_block *block)
{
    return block->starts ? wide_law_bits(work->prior.rank, NULL)
                         : wide_law_bits(block->rank, block->spill);
}

/* Sets the work's law to that before the tick's readings, and returns the step's Q, if any. */
static const wide *predict(reference_work *work, const filter_block *block, long bits)
{
    const stream_layout *at = &work->model->stream;
    const double *data = block->data[0];
    wide_pool *pool = &work->numbers;
    size_t n = work->sys->n;
    wide_pool_reset(pool, bits);
    if (block->starts)
        work->law = wide_law_of(pool, n, work->prior.law, work->prior.rank, work->prior.A);
    else if (block->spill)
        wide_law_load(&work->law, pool, n, block->spill);
    else
        work->law = wide_law_of(pool, n, data + at->law, block->rank, data + at->diffuse);
    work->law.exact = work->sys->may_be_exact;
    if (block->starts)
        return NULL;
    const wide_step *step = stepper_wide(&work->stepper, bits);
    wide_law_predict(&work->law, step);
    return step->Q;
}

/* What the law predicts of channel j, were it y. */
static wide_reading peek(reference_work *work, size_t j, double y)
{
    const reference_system *sys = work->sys;
    const double *value = work->coefficients;
    wide_pool *pool = &work->numbers;
    wide *z = wide_new(pool, 1);
    wide_subtract(z, wide_constants(pool, 1, &y), wide_constants(pool, 1, value + sys->h0 + j));
    return wide_law_peek(&work->law, wide_constants(pool, sys->n, value + sys->H + j * sys->n), z,
                         wide_constants(pool, 1, value + sys->R + j * sys->channels + j));
}

static double squared_deviations(wide_pool *pool, wide_reading reading)
{
    wide *z2 = wide_new(pool, 1);
    wide_divide(z2, reading.v, reading.s);
    wide_multiply(z2, z2, reading.v);
    return wide_double(z2);
}

/* Conditions a law on the readings y. One without noise of its own may still have the step's, Q. */
static tick_score take_readings(const careful_tick *tick, wide_law *law, const wide *Q,
                                const double *y)
{
    reference_work *work = tick->work;
    size_t n = law->n;
    readings set;
    if (!readings_of_tick(&set, law->pool, work->sys, work->coefficients, y))
        filter_refuse(tick->block, 0, "samples.R is not symmetric and positive semi-definite here",
                      work->model->stages[STAGE_READ].reads_past);
    bool noiseless = false;
    double largest = 0;
    for (size_t i = 0; i < set.count; i++)
        noiseless |= Q && !wide_sign(set.r + i);
    for (size_t j = 0; j < work->sys->channels; j++)
        largest = work->sys->diagonal_noise ? 0 : fmax(largest, fabs(y[j]));
    wide_law noise = noiseless ? wide_law_of_noise(law->pool, n, Q) : (wide_law){0};
    noise.slack = law->slack;

    tick_score score = {.count = set.count};
    for (size_t i = 0; i < set.count; i++) {
        const wide *h = readings_row(&set, i);
        long least = wide_exponent(set.r + i);
        if (noiseless) {
            wide_reading alone = wide_law_observe(&noise, h, h + n, set.r + i, least);
            least = alone.kind == READING_KNOWN ? least : wide_exponent(alone.s);
            law->loss = wide_max(law->loss, noise.loss);
        }
        wide_reading reading = wide_law_observe(law, h, h + n, set.r + i, least);
        score.unscored |= reading.kind != READING_PREDICTED;
        if (reading.kind == READING_KNOWN) {
            long terms = wide_max(reading.mean_terms, largest > 0 ? ilogb(largest) : -WIDE_BEYOND);
            score.contradicts |=
                wide_exponent(reading.v) > terms - WIDE_EXACT_CANCEL && wide_sign(reading.v);
        } else if (reading.kind == READING_PREDICTED) {
            score.nis += squared_deviations(law->pool, reading);
            score.log_det += wide_log(reading.s);
        }
    }
    return score;
}

/* Widens the law until it expects channel j's innovation v. */
static void widen(reference_work *work, size_t j, double v)
{
    wide_law *law = &work->law;
    size_t n = law->n;
    double *cov = wide_bytes(law->pool, (n * n + n) * sizeof *cov), *added = cov + n * n;
    for (size_t i = 0; i < n * n; i++)
        cov[i] = wide_double(law->cov + i);
    belief_shift_variances(n, cov, work->coefficients + work->sys->H + j * n, v, added);
    for (size_t i = 0; i < n; i++)
        work->widened[i] += added[i];
    wide_law_widen(law, added);
}

/* The innovations, and the gate's verdicts once the prediction is precise enough for them. Returns
 * the channel that lies furthest out. */
static size_t innovate(careful_tick *tick, double *innovation)
{
    reference_work *work = tick->work;
    size_t m = work->sys->channels, furthest = 0;
    double z2[FILTERD_MAX_CHANNELS];
    for (size_t j = 0; j < m; j++) {
        bool read = !isnan(tick->y[j]);
        wide_reading reading = peek(work, j, read ? tick->y[j] : 0);
        innovation[j] = read && reading.kind != READING_DIFFUSE ? wide_double(reading.v) : NAN;
        z2[j] = read && reading.kind == READING_PREDICTED
                    ? squared_deviations(&work->numbers, reading)
                    : NAN;
        furthest = z2[j] > z2[furthest] || isnan(z2[furthest]) ? j : furthest;
    }
    long bits = work->numbers.bits;
    if (tick->judged || wide_bits_for(work->law.loss, bits) != bits)
        return furthest;
    tick->judged = true;
    for (size_t j = 0; tick->block->z && j < m; j++)
        tick->block->z[j] = copysign(sqrt(z2[j]), innovation[j]);
    for (size_t j = 0; work->model->info.spec->gate.line && j < m; j++) {
        tick->verdicts[j] = filter_gate(tick->block, 0, j, z2[j], work->strikes + j);
        tick->gated |= tick->verdicts[j] != GATE_PASS;
        work->y[j] = tick->verdicts[j] == GATE_DROP ? NAN : tick->y[j];
    }
    return furthest;
}

/* Leaves the law and the result in the work. Returns the precision that the tick needs. */
static long try_tick(careful_tick *tick, long bits)
{
    reference_work *work = tick->work;
    filter_block *block = tick->block;
    const reference_system *sys = work->sys;
    size_t n = sys->n, m = sys->channels;
    double *innovation = work->result + lanes_innovation_at(sys);
    wide_law *law = &work->law;
    const wide *Q = predict(work, block, bits);
    size_t furthest = innovate(tick, innovation);
    if (!tick->judged)
        return wide_bits_for(law->loss, bits);

    /* The score is that of the readings as they came. */
    wide_law ungated = tick->gated ? wide_law_copy(law) : (wide_law){0};
    tick_score score = take_readings(tick, tick->gated ? &ungated : law, Q, tick->y);
    memset(work->widened, 0, n * sizeof *work->widened);
    for (size_t j = 0; isfinite(score.nis) && j < m; j++)
        if (tick->verdicts[j] == GATE_SHIFT)
            widen(work, j, innovation[j]);
    if (tick->gated)
        take_readings(tick, law, Q, work->y);
    for (size_t i = sys->states; i < n; i++)
        if (!isnan(work->y[i - sys->states])) /* it has not moved since, and that is certain */
            wide_law_clear(law, i);
    wide_law_settle(law);
    wide_law_round(law, work->rounded, work->rounded + system_law_size(n));
    long needed = wide_bits_for(wide_max(law->loss, ungated.loss), bits);
    if (needed != bits)
        return needed;

    if (!isfinite(score.nis)) {
        double y = block->values[0][furthest];
        filter_refuse(block, 0,
                      "a reading lies so far from its prediction that its score overflows",
                      fabs(y - innovation[furthest]) > fabs(y));
    }
    block->out->flags |= score.contradicts ? FILTERD_FLAG_OUTLIER : 0;
    bool scored = score.count && !score.unscored;
    innovation[m] = scored ? score.nis : NAN;
    innovation[m + 1] =
        scored ? filter_loglik(work->model, score.count, score.log_det, score.nis, tick->gated)
               : NAN;
    for (size_t j = 0; j < m; j++)
        innovation[j] = isnan(work->y[j]) ? NAN : innovation[j];
    return bits;
}

static bool has_infinity(size_t count, const double *values)
{
    for (size_t i = 0; i < count; i++)
        if (isinf(values[i]))
            return true;
    return false;
}

/* Whether rounding the law to doubles would lose what a reading can tell. */
static bool must_spill(const reference_work *work, const filter_block *block)
{
    const wide_law *law = &work->law;
    bool sharp = law->sharpness > SPILL_BEYOND;
    if (law->rank || has_infinity(system_law_size(law->n), work->rounded))
        return true;
    if (law->thin > SPILL_BEYOND)
        return sharp || law->noiseless;
    /* How sharp a reading without noise is depends on the step's noise, which a start has not met.
     */
    return law->singular && (sharp || (law->noiseless && block->starts));
}

static void spill(reference_work *work, filter_block *block)
{
    filterd_bytes *saved = &work->saved;
    saved->size = 0;
    saved->failed = false;
    wide_law_save(&work->law, saved);
    block->next_spill = saved->failed ? NULL : filter_spill_new(saved->data, saved->size);
    if (!block->next_spill) {
        filter_refuse(block, 0, "there is no memory for the stream's law", false);
        block->out->status = FILTERD_REFUSED_MEMORY;
    }
}

static bool may_try(reference_work *work, filter_block *block, long bits)
{
    if (!block->pace)
        return true;
    double n = (double)work->sys->n, m = (double)work->sys->channels, words = (double)bits / 64;
    double products = n * n * (n + 4 * m) + m * m * (m + n) +
                      (block->starts ? 0 : stepper_products(&work->stepper, bits));
    double each = bits == WIDE_HARDWARE ? DOUBLE_NS : MPFR_NS + words * words / 2;
    return filter_may_spend(block, 0, products * each);
}

void careful_update(reference_work *work, filter_block *block)
{
    const reference_system *sys = work->sys;
    careful_tick tick = {.work = work, .block = block};
    if (!careful_prepare(work, block))
        return;
    /* With `path` the prior already knows the first values, and later ones count by their moves. */
    for (size_t j = 0; j < sys->channels; j++) {
        double last = block->starts ? NAN : block->data[0][work->model->path.last + j];
        work->y[j] = tick.y[j] = block->y[0][j] - (sys->path ? last : 0);
    }
    long bits = 0;
    for (long needed = first_bits(work, block); needed != bits && !block->refused;) {
        bits = needed;
        if (bits > WIDE_MAX_BITS)
            filter_refuse(block, 0, TOO_LARGE, true);
        else if (may_try(work, block, bits))
            needed = try_tick(&tick, bits);
    }
    if (block->refused)
        return;

    const wide_law *law = &work->law;
    bool unknown = wide_law_report(law, sys->states, work->result, work->result + sys->states);
    block->out->flags |= unknown || law->rank ? FILTERD_FLAG_DIFFUSE : 0;
    block->rank = law->rank;
    if (has_infinity(lanes_innovation_at(sys), work->result))
        filter_refuse(block, 0, TOO_LARGE, true);
    else if (must_spill(work, block))
        spill(work, block);
}

void careful_commit(const reference_work *work, filter_block *block)
{
    const filterd_model *model = work->model;
    size_t n = work->sys->n, m = work->sys->channels, size = system_law_size(n);
    double *data = block->data[0];
    if (block->refused)
        return;
    memcpy(block->values[0] + m, work->result, lanes_result_size(work->sys) * sizeof(double));
    memcpy(data + model->stream.law, work->rounded, size * sizeof(double));
    if (model->info.spec->gate.line)
        memcpy(data + model->stream.strikes, work->strikes, m * sizeof(double));
    for (size_t i = 0; model->diffuse_prior && i < n * n; i++)
        data[model->stream.diffuse + i] = i < block->rank * n ? work->rounded[size + i] : 0;
}

/* Returns the precision that the forecast needs. */
static long try_forecast(reference_work *work, const filter_block *block, long bits,
                         filter_forecast out)
{
    const reference_system *sys = work->sys;
    size_t m = sys->channels;
    predict(work, block, bits);
    wide_law_project(&work->law, m,
                     wide_constants(&work->numbers, m * sys->n, work->coefficients + sys->H),
                     out.y_cov);
    for (size_t i = 0; i < m * m; i++)
        out.y_cov[i] += work->coefficients[sys->R + i];
    for (size_t j = 0; j < m; j++) {
        wide_reading reading = peek(work, j, 0);
        double last = sys->path ? block->data[0][work->model->path.last + j] : 0;
        out.y_mean[j] = reading.kind == READING_DIFFUSE ? NAN : last - wide_double(reading.v);
        for (size_t i = 0; reading.kind != READING_PREDICTED && i < m; i++)
            if (!isnan(out.y_cov[i * m + j]))
                out.y_cov[i * m + j] = out.y_cov[j * m + i] = isnan(out.y_mean[j]) ? NAN : 0;
    }
    wide_law_settle(&work->law);
    wide_law_report(&work->law, sys->states, out.mean, out.cov);
    return wide_bits_for(work->law.loss, bits);
}

const char *careful_forecast(void *scratch, filter_block *block, filter_forecast out)
{
    reference_work *work = scratch;
    size_t n = work->sys->states, m = work->sys->channels;
    if (!careful_prepare(work, block))
        return block->out->cause;
    long bits = 0, needed = first_bits(work, block);
    while (needed != bits && needed <= WIDE_MAX_BITS)
        needed = try_forecast(work, block, bits = needed, out);
    return needed != bits || has_infinity(n, out.mean) || has_infinity(n * n, out.cov) ||
                   has_infinity(m, out.y_mean) || has_infinity(m * m, out.y_cov)
               ? "the state grows too large for a double"
               : NULL;
}
