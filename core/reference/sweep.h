/* A fit's sweep, for kernel.c: many ticks with the laws kept in the lanes, and with the gains
 * reused once the covariance has stopped moving. */
#pragma once

#include "core/reference/passes.h"

/* A tick that changes a covariance by less than this share has left it at its steady state. */
#define STEADY 0x1p-46

LANE_INLINE double first_lane(lane x)
{
    double first;
    memcpy(&first, &x, sizeof first);
    return first;
}

/* Whether the sweep's tick left the factor as it was, each entry within its share of a variance. */
LANE_INLINE bool is_steady(size_t n, const reference_lanes *lanes, size_t g)
{
    const lane *ud = GROUP(law) + n, *old = earlier_law(lanes, g) + n;
    for (size_t j = n; j-- > 0;) {
        lane pivot = ud[packed_at(j, j)];
        lane_mask moved = lane_abs(pivot - old[packed_at(j, j)]) > STEADY * pivot;
        for (size_t i = 0; i < j; i++) {
            lane u = ud[packed_at(i, j)], change = u - old[packed_at(i, j)];
            moved |=
                change * change * pivot > STEADY * STEADY * (ud[packed_at(i, i)] + u * u * pivot);
        }
        if (lane_any(moved))
            return false;
    }
    return true;
}

/* Takes group g's mean and sum over the sweep's next ticks, before `end`, with the gains of the
 * latest, into `held`. Returns the first tick with another gap, a missing reading, or a nis that
 * could hide a reading beyond the gate. */
LANE_INLINE size_t follow_gains(size_t n, reference_lanes *lanes, size_t g, size_t end)
{
    const filter_sweep *ticks = lanes->sweep;
    const size_t m = lanes->sys->channels;
    const lane *Phi = GROUP(step), *H = GROUP(row_h), *h0 = GROUP(coefficients) + lanes->sys->h0;
    const lane *gains = kept_gains(n, lanes, g, 0), *result = GROUP(result);
    const double dt = ticks->dt[ticks->done - 1], most = lanes->gate > 0 ? lanes->gate : DBL_MAX;
    score(lanes, g, lane_of(0));
    const lane peak = result[lanes_result_size(lanes->sys) - 1];
    SCRATCH(mean, n, lanes);
    lane *next = mean + n, sum = lane_of(0);
    for (size_t i = 0; i < n; i++)
        mean[i] = GROUP(law)[i];
    size_t tick = ticks->done;
    for (; tick < end && ticks->dt[tick] == dt; tick++) {
        lane nis = lane_of(0);
        for (size_t i = 0; i < n; i++)
            next[i] = ud_dot_onto(Phi[n * n + i], n, Phi + i * n, mean);
        for (size_t j = 0; j < m; j++) {
            const lane *gain = gains + j * (n + 1);
            lane v = ticks->y[tick * m + j] - h0[j] - ud_dot(n, H + j * n, next);
            for (size_t i = 0; i < n; i++)
                next[i] += gain[i] * v;
            nis += v * gain[n] * v;
        }
        if (lane_any(lane_not(nis <= most)))
            break;
        for (size_t i = 0; i < n; i++)
            mean[i] = next[i];
        sum += nis;
        if (!g)
            ticks->first[tick] = first_lane(peak - 0.5 * nis);
    }
    for (size_t i = 0; i < n; i++)
        GROUP(held)[i] = mean[i];
    GROUP(held)[n] = (double)(tick - ticks->done) * peak - 0.5 * sum;
    return tick;
}

/* At the steady state, ticks like the latest would only find its covariance and gains again. */
LANE_INLINE void run_steady(size_t n, reference_lanes *lanes)
{
    filter_sweep *ticks = lanes->sweep;
    size_t end = ticks->count;
    /* All groups must stop at the same tick, so those before one that stops sooner go again. */
    for (size_t g = 0; g < lanes->groups;) {
        size_t reached = follow_gains(n, lanes, g, end);
        g = g && reached < end ? 0 : g + 1;
        end = reached;
    }
    for (size_t g = 0; g < lanes->groups; g++) {
        for (size_t i = 0; i < n; i++)
            GROUP(law)[i] = GROUP(held)[i];
        ((lane *)ticks->loglik)[g] += GROUP(held)[n];
        ((lane *)ticks->scored)[g] += (double)(end - ticks->done);
    }
    ticks->done = end;
}

/* Filters the sweep's next tick, and returns whether it had every reading. The covariances are
 * built only where they must show whether doubles did. */
LANE_INLINE bool filter_next(size_t n, reference_lanes *lanes, lane *dt)
{
    const filter_sweep *ticks = lanes->sweep;
    const size_t m = lanes->sys->channels;
    bool complete = true, doubtful = false;
    for (size_t g = 0; g < lanes->groups; g++) {
        dt[g] = lane_of(ticks->dt[ticks->done]);
        for (size_t j = 0; j < m; j++) {
            *readings(lanes, g, j) = lane_of(ticks->y[ticks->done * m + j]);
            complete &= !isnan(ticks->y[ticks->done * m + j]);
        }
        for (size_t i = 0; i < system_law_size(n); i++)
            earlier_law(lanes, g)[i] = GROUP(law)[i];
    }
    predict(lanes);
    innovate(lanes);
    update(lanes);
    for (size_t g = 0; g < lanes->groups; g++)
        doubtful |= may_be_imprecise(n, n, lanes, g);
    if (doubtful)
        report(lanes);
    return complete;
}

LANE_INLINE void sweep_sized(size_t n, reference_lanes *lanes)
{
    filter_sweep *ticks = lanes->sweep;
    lane dt[FILTER_BLOCK / LANES];
    for (size_t g = 0; g < lanes->groups; g++)
        transpose(true, system_law_size(n), lanes->from + g * LANES, lanes->from_at, GROUP(law));
    lanes->from = NULL;
    lanes->dt = (const double *)dt;
    while (ticks->done < ticks->count) {
        bool steady = filter_next(n, lanes, dt) && lanes->sys->diagonal_noise;
        if (lanes->unusual)
            break;
        for (size_t g = 0; g < lanes->groups; g++) {
            lane loglik = GROUP(result)[lanes_result_size(lanes->sys) - 1];
            lane_mask scored = lane_finite(loglik);
            ((lane *)ticks->loglik)[g] += lane_where(scored, loglik);
            ((lane *)ticks->scored)[g] += lane_where(scored, lane_of(1));
            if (!g)
                ticks->first[ticks->done] = first_lane(loglik);
            steady = steady && !lane_any(lane_not(scored)) && is_steady(n, lanes, g);
        }
        ticks->done++;
        if (steady)
            run_steady(n, lanes);
    }
    for (size_t g = 0; lanes->unusual && g < lanes->groups; g++)
        memcpy(GROUP(law), earlier_law(lanes, g), system_law_size(n) * sizeof(lane));
    lanes->dt = NULL;
}

BY_SIZE(sweep)
