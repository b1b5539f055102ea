/* Statistical linearisation: the linear function that is closest to a formula under a Gaussian law,
 * from its values at sigma points. A lone law takes one point for each; others take LANES. */
#pragma once

#include "core/nonlinear/work.h"

/* Shares of a state's size. A slope needs points at least the first apart to keep its digits, and
 * the second is how far they probe a state that is known exactly. */
#define SIGMA_LEAST 0x1p-36
#define SIGMA_PROBE 0x1p-20

LANE_INLINE size_t sigma_count(const sigma_rule *rule, bool lone)
{
    return lone ? rule->count : rule->count * LANES;
}

LANE_INLINE lane sigma_load(const double *row, size_t p, bool lone)
{
    return lone ? lane_of(row[p]) : ((const lane *)row)[p];
}

/* Puts the rule's points into the equations. `extra`, if not NULL, is a packed covariance to add.
 */
LANE_INLINE void sigma_place(gaussian_sum_work *w, size_t n, const sigma_rule *rule,
                             const lane *mean, const lane *ud, const lane *extra, bool lone)
{
    size_t k = rule->states.count;
    const size_t *index = rule->states.index;
    for (size_t a = 0; a < k; a++) {
        lane *row = w->root + a * k, centre = mean[index[a]];
        for (size_t b = 0; b <= a; b++) {
            lane whole = covariance_at(n, ud, index[b], index[a]);
            if (extra)
                whole += extra[packed_at(index[b], index[a])];
            lane rest = whole;
            for (size_t c = 0; c < b; c++)
                rest -= row[c] * w->root[b * k + c];
            if (b < a) {
                row[b] = rest / w->root[b * k + b];
                continue;
            }
            lane size = lane_abs(centre);
            lane least = lane_select(whole > 0, SIGMA_LEAST * size,
                                     SIGMA_PROBE * lane_select(size > 0, size, lane_of(1)));
            row[a] = lane_larger(least, lane_sqrt(lane_larger(rest, MIXTURE_DEPENDENT * whole)));
        }
        double *points = w->eq->points + index[a] * w->eq->capacity;
        for (size_t p = 0; p < rule->count; p++) {
            const struct sigma_point *at = &rule->points[p];
            lane x = at->axis <= a ? centre + at->offset * row[at->axis] : centre;
            if (lone)
                points[p] = x[0];
            else
                ((lane *)points)[p] = x;
        }
    }
}

/* Returns the mean of the values, and sets their slope in the rule's states, among n. What is left
 * in `values` is what those do not explain. */
LANE_INLINE lane sigma_regress(const gaussian_sum_work *w, const sigma_rule *rule,
                               lane *restrict values, lane *restrict slope)
{
    size_t k = rule->states.count;
    const size_t *index = rule->states.index;
    const struct sigma_point *at = rule->points;
    lane centre = values[0], shift = {0};
    for (size_t a = 0; a < k; a++)
        slope[index[a]] = (lane){0};
    for (size_t p = 1; p < rule->count; p += 2) { /* they come in opposite pairs */
        shift += at[p].weight * ((values[p] - centre) + (values[p + 1] - centre));
        slope[index[at[p].axis]] += at[p].weight * at[p].offset * (values[p] - values[p + 1]);
    }
    for (size_t p = 0; p < rule->count; p++)
        values[p] = values[p] - centre - shift - at[p].offset * slope[index[at[p].axis]];
    for (size_t a = k; a-- > 0;) {
        for (size_t b = a + 1; b < k; b++)
            slope[index[a]] -= slope[index[b]] * w->root[b * k + a];
        slope[index[a]] /= w->root[a * k + a];
    }
    return centre + shift;
}

LANE_INLINE lane sigma_product(const sigma_rule *rule, const lane *a, const lane *b)
{
    lane sum = {0};
    for (size_t p = 0; p < rule->count; p++)
        sum += rule->points[p].weight * a[p] * b[p];
    return sum;
}

LANE_INLINE lane lane_wrap(lane x, double period)
{
    if (period > 0 && lane_any(lane_abs(x) > period / 2))
        for (int i = 0; i < LANES; i++)
            x[i] = equations_wrap(x[i], period);
    return x;
}

/* Where a point has no value, or one below `least`, it gets 0, or without `zero` the mean of the
 * others. Returns about what share of the law has a value. */
static __attribute__((noinline, cold)) lane sigma_mend(const sigma_rule *rule, lane *values,
                                                       double least, bool zero)
{
    const double least_weight = 0.01; /* since the centre may have none */
    lane sum = {0}, found = {0};
    double total = 0;
    for (size_t p = 0; p < rule->count; p++) {
        lane_mask valid = lane_finite(values[p]) & (values[p] >= least);
        double weight = fmax(rule->points[p].weight, least_weight);
        sum += lane_where(valid, weight * values[p]);
        found += lane_where(valid, lane_of(weight));
        total += weight;
    }
    lane stand_in = zero ? (lane){0} : sum * lane_invert(found);
    for (size_t p = 0; p < rule->count; p++)
        values[p] = lane_select(lane_finite(values[p]) & (values[p] >= least), values[p], stand_in);
    return found / total;
}

/* Sets the equation's part of w->coefficients and w->curve, and leaves in w->values each term's
 * distance from its fit. Returns about what share of the law gives the terms that are needed a
 * value. */
static __attribute__((noinline)) lane sigma_linearise(gaussian_sum_work *w, size_t n,
                                                      const equation *e, const lane *mean,
                                                      const lane *ud, const lane *extra, bool lone)
{
    const sigma_rule *rule = &e->points;
    const equations *eq = w->eq;
    bool moves = e == &eq->motion, flows = moves && !eq->sys->steps;
    lane valued = lane_of(1);
    for (size_t j = e->first_row; j < e->first_row + e->rows; j++)
        for (size_t i = e->first_row; i <= j; i++)
            w->curve[packed_at(i, j)] = (lane){0};
    if (!e->count)
        return valued;
    sigma_place(w, n, rule, mean, ud, extra, lone);
    pointwise_run(e->linked, sigma_count(rule, lone));

    for (size_t t = 0; t < e->count; t++) {
        const equation_term *term = &e->terms[t];
        bool noise = t >= e->means;
        double least = noise && !flows && term->row == term->column ? 0 : -DBL_MAX;
        lane *values = w->values + t * rule->count;
        lane_mask valid = lane_not((lane_mask){0});
        for (size_t p = 0; p < rule->count; p++) {
            values[p] = sigma_load(term->values, p, lone);
            valid &= (values[p] >= least) & (values[p] <= DBL_MAX);
        }
        if (lane_any(lane_not(valid))) {
            bool zero = flows || (moves && noise);
            lane share = sigma_mend(rule, values, least, zero);
            valued = zero ? valued : lane_select(share < valued, share, valued);
            if (!lane_any(share > 0) && e->bad_variables)
                *w->fault = (gaussian_sum_fault){term->cause, .in_reading = !moves};
        }
        if (noise) {
            lane sum = {0};
            for (size_t p = 0; p < rule->count; p++)
                sum += rule->points[p].weight * values[p];
            for (size_t p = 0; flows && p < rule->count; p++)
                values[p] -= sum;
            w->coefficients[term->coefficient] = sum;
            continue;
        }
        double period = moves ? 0 : eq->model->info.channel_periods[term->row];
        for (size_t p = 1; period > 0 && p < rule->count; p++)
            values[p] = values[0] + lane_wrap(values[p] - values[0], period);
        size_t row = e->slope + term->row * n;
        w->coefficients[term->coefficient] = sigma_regress(w, rule, values, w->coefficients + row);
        for (size_t a = 0; a < rule->states.count; a++)
            w->coefficients[row + rule->states.index[a]] +=
                eq->coefficients[row + rule->states.index[a]];
        for (size_t s = 0; s <= t; s++)
            w->curve[packed_either(e->terms[s].row, term->row)] =
                sigma_product(rule, w->values + s * rule->count, values);
    }
    return valued;
}

/* After sigma_linearise about `mean`: the expected value of a row of the equation. */
LANE_INLINE lane sigma_expected(const gaussian_sum_work *w, size_t n, const equation *e, size_t row,
                                const lane *mean)
{
    lane sum = w->coefficients[e->offset + row];
    for (size_t i = 0; i < n; i++)
        sum += w->eq->coefficients[e->slope + row * n + i] * mean[i];
    return sum;
}

/* The share of the variance that nodes should carry, given the variance that a function's curve
 * adds over the variance beside it. It rises smoothly from 0, which keeps the likelihood smooth. */
LANE_INLINE double sigma_share(const equation *e, double bend)
{
    const double slight = 0.003, marked = 0.02;
    if (!(bend > slight))
        return 0;
    double x = bend >= marked ? 1 : (bend - slight) / (marked - slight);
    return e->share * x * x * (3 - 2 * x);
}
