/* How laws move under a `signal` that reads the state.
 *
 * The gap is cut into segments of a few of the system's time scales. Over each, sigma points follow
 * the drift itself, which gives the mean, Phi and the curve. The noise goes through the signal as
 * linearised halfway. */
#pragma once

#include "core/nonlinear/sigma.h"
#include "core/reference/transition.h"

/* A segment's length, in time scales. It is shorter where the noise reads the state, since that is
 * only sampled halfway. */
#define SIGNAL_REACH 3
#define SIGNAL_NOISE_REACH 1
/* The points' error, in deviations. It may also be a small part of what a Gaussian misses anyway.
 */
#define SIGNAL_TOLERANCE 3e-7
#define SIGNAL_TOLERANCE_OF_BEND 0.02
#define SIGNAL_LOOSEST 2e-3

/* The most segments and Runge-Kutta steps for one gap. The rest of it is then taken in one linear
 * step, unless that would multiply a state by more than SIGNAL_MOST_GROWTH. */
#define SIGNAL_SEGMENTS 256
#define SIGNAL_STEPS 2048
#define SIGNAL_MOST_GROWTH 100

/* Of the series of a linearised step, whose first term left out is below 1e-9. */
#define SIGNAL_TERMS 9

/* Lanes of w->segment: a law, a motion, a step, (c, F, G), and a mean and a packed matrix. */
LANE_INLINE size_t signal_segment_size(size_t n)
{
    return 2 * system_law_size(n) + motion_size(n) + system_step_size(n) + n + 2 * n * n;
}

/* The factor of Phi P Phi' + scale noise + curve, in place of P's. work holds a packed matrix, its
 * factor and UD_PROPAGATE_WORK. */
LANE_INLINE void motion_spread(size_t n, motion by, lane scale, lane *ud, lane *work)
{
    lane *added = work, *factor = added + packed_size(n);
    for (size_t i = 0; i < packed_size(n); i++)
        added[i] = scale * by.noise[i] + by.curve[i];
    ud_factor(n, added, factor, false);
    ud_propagate(n, ud, by.Phi, factor, factor + packed_size(n));
}

/* After sigma_linearise: E[G G'], packed. */
static void signal_noise(const gaussian_sum_work *w, size_t n, lane *W)
{
    const reference_system *sys = w->eq->sys;
    const equation *e = &w->eq->motion;
    const lane *G = w->coefficients + sys->G;
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++)
            W[packed_at(i, j)] = ud_dot(sys->noises, G + i * sys->noises, G + j * sys->noises);
    for (size_t t = e->means; t < e->count; t++)
        for (size_t s = e->means; s <= t; s++)
            if (e->terms[s].column == e->terms[t].column)
                W[packed_either(e->terms[s].row, e->terms[t].row)] += sigma_product(
                    &e->points, w->values + s * e->points.count, w->values + t * e->points.count);
}

/* After sigma_linearise: the inverse of the time over which one segment's picture holds, for the
 * states that terms read. They turn at the root of the sum of |F_ij F_ji|. That counts up to twice
 * where noise makes most of their variance, since the noise is only followed linearly. And the
 * noise spreads over the drift's curve k, with k^2 = 2 curve / P^2, at the cube root of k^2 W. None
 * of this depends on the states' units. */
static double signal_rate(const gaussian_sum_work *w, size_t n, const lane *law, const lane *W,
                          lane weight)
{
    const state_list *read = &w->eq->motion.points.states;
    const lane *F = w->coefficients + w->eq->sys->F;
    lane square = {0}, filling = {0}, bending = {0};
    for (size_t a = 0; a < read->count; a++) {
        size_t j = read->index[a];
        lane inverse = lane_invert(covariance_at(n, law + n, j, j));
        filling += W[packed_at(j, j)] * inverse;
        bending += 2 * w->curve[packed_at(j, j)] * inverse;
        for (size_t i = 0; i < n; i++)
            square += lane_abs(F[i * n + j] * F[j * n + i]);
    }
    double total = lane_sum(weight);
    if (!(total > 0))
        return 0;
    double turning = sqrt(lane_sum(weight * square) / total),
           fills = lane_sum(weight * filling) / total;
    double spreading = cbrt(lane_sum(weight * filling * bending) / total);
    return turning * (1 + fills / (fills + turning + DBL_MIN)) + spreading;
}

/* Turns W into the noise of half a span, less what a stable state forgets of it, and gives the mean
 * there in the same way. */
static void signal_halfway(const gaussian_sum_work *w, size_t n, const lane *law, double span,
                           lane *W, lane *mean)
{
    const lane *F = w->coefficients + w->eq->sys->F;
    lane *root = w->scratch;
    for (size_t j = 0; j < n; j++) {
        lane decay = span * lane_larger(-F[j * n + j], (lane){0});
        mean[j] = law[j] + span / (2 + decay) * sigma_expected(w, n, &w->eq->motion, j, law);
        root[j] = lane_sqrt(span / (2 + 2 * decay));
        for (size_t i = 0; i <= j; i++)
            W[packed_at(i, j)] *= root[i] * root[j];
    }
}

/* After sigma_linearise: the most variance that the drift's curve adds to a state within the gap,
 * over the variance that it has anyway. */
static double signal_bend(const gaussian_sum_work *w, size_t n, const lane *law, const lane *W,
                          lane weight, double gap, double rate)
{
    double span = gap / (1 + rate * gap / 2), most = 0;
    for (size_t i = 0; i < n; i++) {
        lane beside = covariance_at(n, law + n, i, i) + W[packed_at(i, i)] * span;
        double bend = lane_sum(weight * w->curve[packed_at(i, i)] * lane_invert(beside));
        most = bend > most ? bend : most;
    }
    return most * span * span;
}

/* The same for a lone law, whose rate it also gives. */
static double signal_survey(gaussian_sum_work *w, size_t n, const lane *group, double gap,
                            double *rate)
{
    sigma_linearise(w, n, &w->eq->motion, group + 1, group + 1 + n, NULL, true);
    signal_noise(w, n, w->segment);
    *rate = signal_rate(w, n, group + 1, w->segment, group[0]);
    return signal_bend(w, n, group + 1, w->segment, group[0], gap, *rate);
}

/* Moves sigma points along the drift. They are spread by the `halfway` noise too, so that the mean
 * and Phi feel the curve that the noise will reach. What runs away loses its weight. False if the
 * budget runs out. */
static bool signal_flow(gaussian_sum_work *w, size_t n, const lane *law, const lane *halfway,
                        double span, double rate, double bend, bool lone, size_t *budget,
                        lane *weight, motion out)
{
    const sigma_rule *rule = &w->all_states;
    double slack = SIGNAL_TOLERANCE_OF_BEND * sqrt(bend), scale[FILTERD_MAX_STATES];
    double tolerance = SIGNAL_TOLERANCE + (slack < SIGNAL_LOOSEST ? slack : SIGNAL_LOOSEST);
    for (size_t i = 0; i < n; i++)
        scale[i] = sqrt(halfway[packed_at(i, i)][0]);
    sigma_place(w, n, rule, law, law + n, halfway, lone);
    if (!CPU_VARIANT(drift_kernel)
             .flow(w->drift, sigma_count(rule, lone), span, rate, tolerance, scale, budget))
        return false;
    for (size_t j = 0; j < n; j++) {
        lane *values = w->values + j * rule->count;
        for (size_t p = 0; p < rule->count; p++)
            values[p] = sigma_load(w->eq->points + j * w->eq->capacity, p, lone);
        lane sum = {0};
        for (size_t p = 0; p < rule->count; p++)
            sum += values[p];
        if (lane_any(lane_not(lane_finite(sum)))) {
            lane kept = sigma_mend(rule, values, -DBL_MAX, false);
            *weight *= j ? lane_of(1) : kept;
        }
        out.mean[j] = sigma_regress(w, rule, values, out.Phi + j * n);
        for (size_t i = 0; i <= j; i++)
            out.curve[packed_at(i, j)] = sigma_product(rule, w->values + i * rule->count, values);
    }
    return true;
}

/* After sigma_linearise about `about`: the exact step of that linear signal, whose d is how far the
 * law's mean moves. */
static void signal_linear_step(gaussian_sum_work *w, size_t n, const lane *mean, const lane *about,
                               double span, lane *step, lane *local)
{
    const lane *F = w->coefficients + w->eq->sys->F;
    lane *W = w->scratch, *factor = W + packed_size(n), *G = local + w->local.G;
    signal_noise(w, n, W);
    ud_factor(n, W, factor, false);
    for (size_t i = 0; i < n; i++) {
        lane *c = local + w->local.c + i, deviation = lane_sqrt(factor[packed_at(i, i)]);
        *c = sigma_expected(w, n, &w->eq->motion, i, about);
        for (size_t j = 0; j < n; j++) {
            *c += F[i * n + j] * (mean[j] - about[j]);
            local[w->local.F + i * n + j] = lane_where(lane_finite(F[i * n + j]), F[i * n + j]);
            G[j * n + i] = j > i    ? (lane){0}
                           : j == i ? deviation
                                    : deviation * factor[packed_at(j, i)];
        }
    }
    transition_over(n, &w->local, local, lane_of(span), step, w->scratch);
}

/* Q <- Phi Q Phi' + added. work holds 2 n x n. */
static void carry_covariance(size_t n, const lane *Phi, lane *Q, const lane *added, lane *work)
{
    transition_times_packed(n, Phi, Q, work, work + n * n);
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++)
            Q[packed_at(i, j)] = added[packed_at(i, j)] + ud_dot(n, work + i * n, Phi + j * n);
}

static void motion_append(size_t n, motion whole, motion next, lane *work)
{
    carry_covariance(n, next.Phi, whole.noise, next.noise, work);
    carry_covariance(n, next.Phi, whole.curve, next.curve, work);
    transition_multiply(n, n, next.Phi, whole.Phi, work);
    memcpy(whole.Phi, work, n * n * sizeof *work);
    memcpy(whole.mean, next.mean, n * sizeof *work);
}

static bool signal_explodes(size_t n, motion by)
{
    lane_mask grows = {0};
    for (size_t i = 0; i < n; i++)
        grows |= lane_not(lane_abs(by.Phi[i * n + i]) <= SIGNAL_MOST_GROWTH);
    return lane_any(grows);
}

static void signal_move(gaussian_sum_work *w, size_t n, lane *group, double gap, bool lone,
                        motion whole)
{
    const equation *e = &w->eq->motion;
    lane *law = w->segment, *halfway = law + system_law_size(n), *W = halfway + n;
    lane *step = W + packed_size(n), *local = step + system_step_size(n);
    motion next = motion_at(n, local + n + 2 * n * n);
    double reach = e->count > e->means ? SIGNAL_NOISE_REACH : SIGNAL_REACH;
    size_t budget = SIGNAL_STEPS;
    memcpy(law, group + 1, system_law_size(n) * sizeof *law);
    for (size_t i = 0; i < motion_size(n); i++)
        whole.mean[i] = i < n ? law[i] : (lane){0};
    transition_add_identity(n, whole.Phi, 1);

    for (size_t segments = 0; gap > 0; segments++) {
        if (!equations_may_spend(w->eq, 4 * SIGNAL_TERMS * n * n * n)) {
            w->fault->cause = "the tick was put off";
            return;
        }
        sigma_linearise(w, n, e, law, law + n, NULL, lone);
        signal_noise(w, n, W);
        double rate = signal_rate(w, n, law, W, group[0]);
        double span = rate * gap > reach ? reach / rate : gap;
        double bend = signal_bend(w, n, law, W, group[0], span, rate);
        signal_halfway(w, n, law, span, W, halfway);
        bool follows =
            segments < SIGNAL_SEGMENTS && span > 0 &&
            (!e->means || signal_flow(w, n, law, W, span, rate, bend, lone, &budget, group, next));
        bool flowed = follows && e->means;
        for (size_t i = 0; flowed && i < n; i++)
            halfway[i] = (law[i] + next.mean[i]) / 2;
        sigma_linearise(w, n, e, follows ? halfway : law, law + n, follows ? W : NULL, lone);
        span = follows ? span : gap;
        signal_linear_step(w, n, law, follows ? halfway : law, span, step, local);
        for (size_t i = 0; i < packed_size(n); i++) {
            next.noise[i] = step[n * n + n + i];
            next.curve[i] = flowed ? next.curve[i] : (lane){0};
        }
        for (size_t i = 0; !flowed && i < n; i++) {
            next.mean[i] = law[i] + step[n * n + i];
            memcpy(next.Phi + i * n, step + i * n, n * sizeof *step);
        }
        w->fault->cut_short |= !follows;
        if (!follows && signal_explodes(n, next))
            return;
        if (segments)
            motion_append(n, whole, next, w->scratch);
        else
            memcpy(whole.mean, next.mean, motion_size(n) * sizeof *law);
        gap = span < gap ? gap - span : 0;
        if (gap > 0) {
            memcpy(law, next.mean, n * sizeof *law);
            motion_spread(n, next, lane_of(1), law + n, w->scratch);
        }
    }
}
