#include "core/nonlinear/sampler.h"

#include "core/nonlinear/drift.h"
#include "core/reference/transition.h"

/* A `signal` with terms is drawn in substeps of this many time scales: half a step's noise, a
 * Runge-Kutta step of the drift, and the other half. The time scale is measured anew after every
 * few.
 */
#define SUBSTEP 0.3
#define SUBSTEPS_PER_RATE 8
#define MOST_SUBSTEPS 1000000

/* The share of a state's size that probes the drift's slope where there is no noise. */
#define PROBE 1e-6

struct sampler {
    equations *eq;
    const drift_kernel *kernel;
    drift *drift;
    double *next;          /* states x capacity */
    double *draws;         /* capacity */
    double *scales;        /* capacity: the root of each point's draw of the tails' scale */
    double *step, step_dt; /* of a linear signal */
    double *block, *packed, *factor; /* a covariance, in each of its forms */
    double *work;
};

sampler *sampler_new(equations *eq, arena *pool)
{
    size_t n = eq->sys->n, most = n > eq->sys->channels ? n : eq->sys->channels;
    sampler *s = arena_alloc(pool, 1, sizeof *s);
    const drift_kernel *kernel = CPU_SELECT(drift_kernel, cpu_best());
    *s = (sampler){.eq = eq,
                   .kernel = kernel,
                   .drift = kernel->work_new(eq, pool),
                   .next = arena_alloc(pool, n * eq->capacity, sizeof(double)),
                   .draws = arena_alloc(pool, eq->capacity, sizeof(double)),
                   .scales = arena_alloc(pool, eq->capacity, sizeof(double)),
                   .step = arena_alloc(pool, system_step_size(n), sizeof(double)),
                   .step_dt = NAN,
                   .block = arena_alloc(pool, most * most, sizeof(double)),
                   .packed = arena_alloc(pool, packed_size(most), sizeof(double)),
                   .factor = arena_alloc(pool, packed_size(most), sizeof(double)),
                   .work = arena_alloc(pool, 3 * system_step_size(n), sizeof(double))};
    return s;
}

/* Standard normal draws times the points' scales, two at a time by Marsaglia's polar method. */
static void draw_noise(sampler *s, rng *random, size_t first, size_t end)
{
    for (size_t k = first; k < end;) {
        double u = 2 * rng_uniform(random) - 1, v = 2 * rng_uniform(random) - 1;
        double square = u * u + v * v;
        if (square >= 1)
            continue;
        double radius = sqrt(-2 * log(square) / square);
        s->draws[k] = u * radius * s->scales[k];
        if (++k < end)
            s->draws[k] = v * radius * s->scales[k];
        k++;
    }
}

/* Adds N(0, U D U') to points `first` to end - 1. */
static void add_noise(sampler *s, rng *random, const double *ud, size_t first, size_t end)
{
    for (size_t j = 0; j < s->eq->sys->n; j++) {
        if (ud[packed_at(j, j)] == 0)
            continue;
        draw_noise(s, random, first, end);
        for (size_t i = 0; i <= j; i++) {
            double *row = s->eq->points + i * s->eq->capacity;
            double size = sqrt(ud[packed_at(j, j)]) * (i == j ? 1 : ud[packed_at(i, j)]);
            for (size_t k = first; size != 0 && k < end; k++)
                row[k] += size * s->draws[k];
        }
    }
}

void sampler_start(sampler *s, rng *random, size_t count, const double *law)
{
    size_t n = s->eq->sys->n;
    for (size_t k = 0; k < count; k++) {
        s->scales[k] = 1;
        for (size_t i = 0; i < n; i++)
            s->eq->points[i * s->eq->capacity + k] = law[i];
    }
    add_noise(s, random, law + n, 0, count);
}

/* to = offset + slope'X at each point, plus the equation's term for that row, if it has one. */
static void evaluate_row(const sampler *s, const equation *e, size_t row, double offset,
                         const double *slope, size_t count, double *restrict to)
{
    for (size_t k = 0; k < count; k++)
        to[k] = offset;
    for (size_t j = 0; j < s->eq->sys->n; j++)
        for (size_t k = 0; slope[j] != 0 && k < count; k++)
            to[k] += slope[j] * s->eq->points[j * s->eq->capacity + k];
    for (const equation_term *t = e->terms; t < e->terms + e->means; t++)
        for (size_t k = 0; t->row == row && k < count; k++)
            to[k] += t->values[k];
}

/* A noise of the motion is 0 where it has no value. */
static double noise_at(const equation_term *term, size_t k, bool variance)
{
    double value = term->values[k];
    return isfinite(value) && !(variance && value < 0) ? value : 0;
}

/* Q at point k, into s->factor. False if it is no covariance. */
static bool factor_step_noise(sampler *s, size_t k)
{
    const equations *eq = s->eq;
    size_t n = eq->sys->n;
    memcpy(s->block, eq->coefficients + eq->sys->G, n * n * sizeof *s->block);
    for (const equation_term *t = eq->motion.terms + eq->motion.means;
         t < eq->motion.terms + eq->motion.count; t++)
        s->block[t->row * n + t->column] = noise_at(t, k, t->row == t->column);
    bool lopsided = ud_pack(n, s->block, s->packed);
    return !ud_factor(n, s->packed, s->factor, true) && !lopsided;
}

static bool step_noise_is_diagonal(const equations *eq)
{
    size_t n = eq->sys->n;
    bool diagonal = true;
    for (size_t i = 0; i < n * n; i++)
        diagonal &= i / n == i % n || eq->coefficients[eq->sys->G + i] == 0;
    for (size_t t = eq->motion.means; t < eq->motion.count; t++)
        diagonal &= eq->motion.terms[t].row == eq->motion.terms[t].column;
    return diagonal;
}

/* X <- c(X) + F X, for a row-major F. */
static void move_means(sampler *s, size_t count, const double *c, const double *F)
{
    equations *eq = s->eq;
    size_t n = eq->sys->n;
    for (size_t i = 0; i < n; i++)
        evaluate_row(s, &eq->motion, i, c[i], F + i * n, count, s->next + i * eq->capacity);
}

static void take_next(sampler *s, size_t count)
{
    for (size_t i = 0; i < s->eq->sys->n; i++)
        memcpy(s->eq->points + i * s->eq->capacity, s->next + i * s->eq->capacity,
               count * sizeof(double));
}

static const char *move_by_step(sampler *s, rng *random, size_t count)
{
    const char *bad = "steps.Q is not symmetric and positive semi-definite here";
    equations *eq = s->eq;
    const equation *e = &eq->motion;
    size_t n = eq->sys->n;
    pointwise_run(e->linked, count);
    move_means(s, count, eq->coefficients + eq->sys->c, eq->coefficients + eq->sys->F);
    take_next(s, count);
    if (e->count > e->means && !step_noise_is_diagonal(eq)) {
        for (size_t k = 0; k < count; k++) {
            if (!factor_step_noise(s, k))
                return bad;
            add_noise(s, random, s->factor, k, k + 1);
        }
        return NULL;
    }
    bool lopsided = ud_pack(n, eq->coefficients + eq->sys->G, s->packed);
    if (ud_factor(n, s->packed, s->factor, true) || lopsided)
        return bad;
    add_noise(s, random, s->factor, 0, count);
    for (const equation_term *t = e->terms + e->means; t < e->terms + e->count; t++) {
        draw_noise(s, random, 0, count);
        for (size_t k = 0; k < count; k++)
            eq->points[t->row * eq->capacity + k] += sqrt(noise_at(t, k, true)) * s->draws[k];
    }
    return NULL;
}

static void move_linearly(sampler *s, rng *random, size_t count, double dt)
{
    const reference_system *sys = s->eq->sys;
    size_t n = sys->n;
    if (dt != s->step_dt || !s->eq->constant_motion) {
        transition_over(n, sys, s->eq->coefficients, dt, s->step, s->work);
        s->step_dt = dt;
    }
    move_means(s, count, s->step + n * n, s->step);
    take_next(s, count);
    ud_factor(n, s->step + n * n + n, s->factor, false);
    add_noise(s, random, s->factor, 0, count);
}

/* Adds G dW over a time h. */
static void kick(sampler *s, rng *random, size_t count, double h)
{
    equations *eq = s->eq;
    const equation *e = &eq->motion;
    size_t noises = eq->sys->noises;
    double root = sqrt(h);
    if (e->count > e->means)
        pointwise_run(e->linked, count);
    for (size_t j = 0; j < noises; j++) {
        draw_noise(s, random, 0, count);
        for (size_t i = 0; i < eq->sys->n; i++) {
            double size = root * eq->coefficients[eq->sys->G + i * noises + j];
            for (size_t k = 0; size != 0 && k < count; k++)
                eq->points[i * eq->capacity + k] += size * s->draws[k];
        }
        for (const equation_term *t = e->terms + e->means; t < e->terms + e->count; t++)
            for (size_t k = 0; t->column == j && k < count; k++)
                eq->points[t->row * eq->capacity + k] += root * noise_at(t, k, false) * s->draws[k];
    }
}

/* Within the distance that the constant noise covers in a time h. */
static double rate_within(sampler *s, size_t count, double h)
{
    const equations *eq = s->eq;
    size_t noises = eq->sys->noises;
    double reach[FILTERD_MAX_STATES];
    for (size_t i = 0; i < eq->sys->n; i++) {
        const double *G = eq->coefficients + eq->sys->G + i * noises;
        double size = fabs(eq->points[i * eq->capacity]);
        reach[i] = sqrt(ud_dot(noises, G, G) * h) + PROBE * (size > 0 ? size : 1);
    }
    return s->kernel->rate(s->drift, count, reach);
}

static const char *move_in_substeps(sampler *s, rng *random, size_t count, double gap)
{
    double h = gap, owed = 0; /* the time whose noise is still to be added */
    for (size_t taken = 0; gap > 0;) {
        double rate = rate_within(s, count, fmin(h, gap));
        while (rate * fmin(h, gap) > SUBSTEPS_PER_RATE) /* that reach was too far */
            rate = rate_within(s, count, h = fmin(h, gap) / SUBSTEPS_PER_RATE);
        double substeps = fmax(ceil(gap * rate / SUBSTEP), 1);
        h = gap / substeps;
        bool smooth = true;
        for (size_t k = 0; smooth && k < SUBSTEPS_PER_RATE && substeps > 0; k++, taken++) {
            kick(s, random, count, owed + h / 2);
            smooth = s->kernel->step(s->drift, count, h);
            owed = h / 2;
            gap = --substeps * h;
        }
        if (taken > MOST_SUBSTEPS || !(h > 0))
            return "the signal runs away, or the gap spans too many of its time scales; `max_gap` "
                   "shortens gaps";
        h *= SUBSTEPS_PER_RATE;
    }
    kick(s, random, count, owed);
    return NULL;
}

const char *sampler_move(sampler *s, rng *random, size_t count, double dt)
{
    const equations *eq = s->eq;
    if (!eq->sys->steps && dt == 0)
        return NULL;
    for (size_t k = 0; k < count; k++)
        s->scales[k] =
            eq->move_tails.count > 1 ? sqrt(tails_draw_scale(&eq->move_tails, random)) : 1;
    if (eq->sys->steps)
        return move_by_step(s, random, count);
    if (eq->motion.count)
        return move_in_substeps(s, random, count, dt);
    move_linearly(s, random, count, dt);
    return NULL;
}

static void evaluate_channel(sampler *s, size_t j, size_t count, double *to)
{
    const equations *eq = s->eq;
    const equation *e = eq->channels[j];
    if (j == e->first_row)
        pointwise_run(e->linked, count);
    evaluate_row(s, e, j, eq->coefficients[eq->sys->h0 + j],
                 eq->coefficients + eq->sys->H + j * eq->sys->n, count, to);
}

/* R at point k, into s->factor, with 1 on the diagonal and 0 beside it for each channel that `y`
 * lacks. y may be NULL. False if it is no covariance. */
static bool factor_reading_noise(sampler *s, size_t k, const double *y)
{
    const equations *eq = s->eq;
    size_t m = eq->sys->channels;
    memcpy(s->block, eq->coefficients + eq->sys->R, m * m * sizeof *s->block);
    for (size_t j = 0; j < m; j += eq->channels[j]->rows) {
        const equation *e = eq->channels[j];
        for (const equation_term *t = e->terms + e->means; t < e->terms + e->count; t++)
            s->block[t->row * m + t->column] = t->values[k];
    }
    for (size_t i = 0; y && i < m * m; i++)
        if (isnan(y[i / m]) || isnan(y[i % m]))
            s->block[i] = i / m == i % m;
    bool lopsided = ud_pack(m, s->block, s->packed);
    return !ud_factor(m, s->packed, s->factor, true) && !lopsided;
}

const char *sampler_read(sampler *s, rng *random, double *y)
{
    const equations *eq = s->eq;
    size_t m = eq->sys->channels;
    for (size_t j = 0; j < m; j++) {
        evaluate_channel(s, j, 1, y + j);
        const equation *e = eq->channels[j];
        for (const equation_term *t = e->terms; t < e->terms + e->count; t++)
            if (!isfinite(t->values[0]))
                return t->cause;
    }
    if (!factor_reading_noise(s, 0, NULL))
        return "samples.R is not a covariance here";
    for (size_t j = 0; random && j < m; j++) {
        double heavy = s->factor[packed_at(j, j)] - eq->rounding[j];
        double draw = sqrt(heavy * tails_draw_scale(&eq->read_tails, random) + eq->rounding[j]);
        draw *= rng_normal(random);
        for (size_t i = 0; i <= j; i++)
            y[i] += draw * (i == j ? 1 : s->factor[packed_at(i, j)]);
    }
    return NULL;
}

/* The log-density of a residual, given its square over the noise's squared scale, but for the
 * scale's own part and a constant. */
static double log_kernel(const tails *t, double square)
{
    return t->count > 1 ? -(t->freedom + 1) / 2 * log(1 + square / t->freedom) : -square / 2;
}

static double log_constant(const tails *t)
{
    int sign;
    return t->count > 1 ? lgamma_r((t->freedom + 1) / 2, &sign) - lgamma_r(t->freedom / 2, &sign) -
                              log(M_PI * t->freedom) / 2
                        : -log(2 * M_PI) / 2;
}

/* A t and a normal noise have no sum in closed form, so the t is taken as its mixture. */
static double log_density_rounded(const tails *t, double v, double heavy, double rounding)
{
    double sum = 0, widest = t->scale[t->count - 1] * heavy + rounding;
    for (size_t k = 0; k < t->count; k++) {
        double variance = t->scale[k] * heavy + rounding;
        sum += t->weight[k] * exp(v * v / 2 * (1 / widest - 1 / variance)) / sqrt(variance);
    }
    return log(sum / sqrt(2 * M_PI)) - v * v / 2 / widest;
}

static void weigh_correlated(sampler *s, size_t count, const double *y, double *log_weights)
{
    const equations *eq = s->eq;
    const equation *e = eq->channels[0];
    size_t m = eq->sys->channels, n = eq->sys->n;
    double constant = log_constant(&eq->read_tails);
    pointwise_run(e->linked, count);
    for (size_t k = 0; k < count; k++) {
        double v[FILTERD_MAX_CHANNELS] = {0};
        for (const equation_term *t = e->terms; t < e->terms + e->means; t++)
            v[t->row] = t->values[k];
        for (size_t j = 0; j < m; j++) {
            v[j] += eq->coefficients[eq->sys->h0 + j];
            for (size_t i = 0; i < n; i++)
                v[j] += eq->coefficients[eq->sys->H + j * n + i] * eq->points[i * eq->capacity + k];
            v[j] =
                isnan(y[j]) ? 0 : equations_wrap(y[j] - v[j], eq->model->info.channel_periods[j]);
        }
        if ((k == 0 || e->count > e->means) && !factor_reading_noise(s, k, y))
            s->factor[0] = NAN;
        ud_decorrelate(m, s->factor, 1, v);
        for (size_t j = 0; j < m; j++) {
            double variance = s->factor[packed_at(j, j)];
            log_weights[k] += log_kernel(&eq->read_tails, v[j] * v[j] / variance) -
                              log(variance) / 2 + (isnan(y[j]) ? 0 : constant);
        }
    }
}

void sampler_weigh(sampler *s, size_t count, const double *y, double *log_weights)
{
    const equations *eq = s->eq;
    if (eq->correlated) {
        weigh_correlated(s, count, y, log_weights);
        return;
    }
    for (size_t j = 0, m = eq->sys->channels; j < m; j++) {
        if (isnan(y[j]))
            continue;
        const equation *e = eq->channels[j];
        const double *varying = e->count > e->means ? e->terms[e->means].values : NULL;
        double fixed = varying ? 1 : eq->coefficients[eq->sys->R + j * m + j];
        double constant = log_constant(&eq->read_tails) - log(fixed) / 2;
        evaluate_channel(s, j, count, s->draws);
        for (size_t k = 0; k < count; k++) {
            double v = equations_wrap(y[j] - s->draws[k], eq->model->info.channel_periods[j]);
            if (eq->rounding[j] > 0) {
                double heavy = (varying ? varying[k] : fixed) - eq->rounding[j];
                log_weights[k] += log_density_rounded(&eq->read_tails, v, heavy, eq->rounding[j]);
                continue;
            }
            log_weights[k] +=
                constant + log_kernel(&eq->read_tails, v * v / (varying ? varying[k] : fixed));
            if (varying)
                log_weights[k] -= log(varying[k]) / 2;
        }
    }
}
