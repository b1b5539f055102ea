/* One step of Fisher's scoring, taken at each tick, for streams side by side in lanes:
 *
 *     I = fading sum of g g'        step = (I + ridge)^-1 g
 *
 * g is the gradient of the tick's loglik, in the logarithm of each parameter that has `min: 0`.
 * Nothing here depends on the data's units. */
#pragma once

#include "core/linalg/lane.h"
#include "core/linalg/packed.h"
#include "core/model/compiled.h"

/* A tick's gradient counts in full until its nis is this far above its count of readings, and then
 * as if it lay there. So one wild reading moves little. */
#define MOST_SURPRISE 24

/* Likewise for its information, beyond twice that count: a surprise says that the values are wrong,
 * and not that they are well known. */
#define MOST_TELLING 4

/* A tick is a lesson if its nis is one that right values often give. So memory stays short for as
 * long as they are far off. A greater surprise takes lessons back, so that memory shortens again
 * when nearly every tick is one. */
#define LEAST_USUAL 0.01
#define MOST_USUAL 9
#define UNLEARNED 5

/* Two parameters may have much the same effect, so each one's own information counts a little more.
 */
#define OWN_RIDGE 0.01

/* A logarithm has less and less effect as it falls, and so next to no information. Its ridge
 * therefore goes by the size of its gradients, which keeps its steps below 1 and yet lets it climb
 * back from any depth. Its large steps also lean upwards, where a mistake shows. With a
 * memory past AGILE the ridge grows, or a burst of ticks would throw it far up. */
#define LOG_RIDGE 2
#define LEAST_RIDGE 1e-9 /* for each tick remembered; above the noise of differences */
#define LEAN 0.2
#define AGILE 50

/* During the first lessons, a scale with less information a tick than this has been left behind
 * by the others, or has run away, to where the data no longer say which way to go. It is drawn, by
 * this much a tick, to where it would be had it grown as they have. */
#define FIRST_LESSONS 200
#define NEGLIGIBLE 1e-4
#define DRAW 0.2

typedef struct {
    const model_adapted *params;
    size_t count;
    uint64_t scales; /* bit i: parameter i moves by factors, and is no rate */

    /* The streams' own, as stream_layout describes them. */
    lane *values, *information, *lessons;
    const lane *starts;

    /* The tick's. Where it does not teach, the gradient is 0 and nothing changes. */
    lane *gradient;
    lane nis, readings;
    lane_mask teaches;
    const lane *slower; /* per parameter, FILTER_BLOCK doubles apart: see rates.h */

    lane *counted, *diagonal, *step; /* scratch, per parameter */
    lane *factor;                    /* scratch, packed */
} scoring;

LANE_INLINE lane lane_least(lane a, lane b)
{
    return lane_select(a < b, a, b);
}

LANE_INLINE lane share_within(lane size, lane most)
{
    lane_mask over = size > most;
    return lane_any(over) ? lane_select(over, most / size, lane_of(1)) : lane_of(1);
}

/* How far a parameter may move at one tick, in its logarithm or itself. */
LANE_INLINE lane scoring_reach(const model_adapted *param, lane value, lane start)
{
    if (param->logarithmic)
        return lane_of(1);
    lane size = lane_select(lane_abs(value) > lane_abs(start), lane_abs(value), lane_abs(start));
    return lane_least(lane_select(size > 0, size, lane_of(1)),
                      lane_of((param->max - param->min) / 4));
}

/* The ticks that a parameter remembers after so many lessons. At first that is a third of them, so
 * that a wrong start is soon forgotten. */
LANE_INLINE lane scoring_memory(const model_adapted *param, lane lessons)
{
    return lane_least(2 + lessons * (1.0 / 3), lane_of(param->param->adapt));
}

/* Adds the tick to the information, and sets the gradient that counts and the diagonal with its
 * ridge. A parameter that the tick says nothing of neither moves nor forgets. */
LANE_INLINE void scoring_take_tick(const scoring *self)
{
    const lane *g = self->gradient;
    const lane telling = share_within(self->nis, 2 * self->readings + MOST_TELLING);
    const lane counting = share_within(self->nis, self->readings + MOST_SURPRISE);
    lane *keep = self->step, *entry = self->information;
    for (size_t j = 0; j < self->count; j++) {
        lane memory = scoring_memory(&self->params[j], *self->lessons), fading = 1 / memory;
        keep[j] = 1 - lane_where(g[j] != 0, fading / 2);
        for (size_t i = 0; i <= j; i++, entry++)
            *entry = *entry * (keep[i] * keep[j]) + (telling * g[i]) * (telling * g[j]);
        self->counted[j] = counting * g[j];
        lane diagonal = entry[-1] * (1 + OWN_RIDGE);
        if (self->params[j].logarithmic)
            diagonal += lane_abs(self->counted[j]) +
                        LOG_RIDGE * lane_sqrt(entry[-1] * fading) *
                            lane_select(memory > AGILE, memory * (1.0 / AGILE), lane_of(1)) +
                        LEAST_RIDGE * memory;
        self->diagonal[j] = lane_where(g[j] != 0, diagonal);
    }
}

/* The count stops once every parameter has its whole memory. */
LANE_INLINE void scoring_count_lesson(const scoring *self)
{
    lane lessons = *self->lessons;
    lane_mask young = {0};
    for (size_t i = 0; i < self->count; i++)
        young |= scoring_memory(&self->params[i], lessons) < self->params[i].param->adapt;
    lane more =
        lessons + lane_where(young & (self->nis > LEAST_USUAL * self->readings), lane_of(1));
    lane next = lane_select(self->nis > 2 * self->readings + MOST_USUAL,
                            lane_where(lessons > UNLEARNED, lessons - UNLEARNED), more);
    *self->lessons = lane_select(self->teaches, next, lessons);
}

/* Solves for the step. A row whose pivot is not positive gets 0. */
static void scoring_find_step(const scoring *self)
{
    lane *restrict A = self->factor, *restrict x = self->step;
    for (size_t j = 0, at = 0; j < self->count; j++) {
        for (size_t i = 0; i <= j; i++, at++)
            A[at] = i < j ? self->information[at] : self->diagonal[j];
        x[j] = self->counted[j];
    }
    for (size_t j = self->count; j-- > 0;) {
        lane *column = A + packed_size(j), inverse = lane_where(column[j] > 0, 1 / column[j]);
        for (size_t k = j; k-- > 0;) {
            lane share = column[k] * inverse, *other = A + packed_size(k);
            for (size_t i = 0; i <= k; i++)
                other[i] -= share * column[i];
            x[k] -= share * x[j];
            column[k] = share;
        }
        x[j] *= inverse;
    }
    for (size_t j = 1; j < self->count; j++)
        for (size_t k = 0; k < j; k++)
            x[j] -= A[packed_at(k, j)] * x[k];
}

/* Takes out the parameters that press on a bound, since the others' steps count on their moving.
 * Returns whether there are any. */
LANE_INLINE bool scoring_hold_at_bounds(const scoring *self)
{
    lane_mask any = {0};
    for (size_t i = 0; i < self->count; i++) {
        lane_mask rises = self->step[i] > 0;
        lane_mask held = (rises & (self->values[i] >= self->params[i].max)) |
                         (lane_not(rises) & (self->values[i] <= self->params[i].min));
        self->diagonal[i] = lane_where(lane_not(held), self->diagonal[i]);
        any |= held;
    }
    return lane_any(any);
}

LANE_INLINE lane_mask scoring_strays(const scoring *self, size_t i)
{
    return (*self->lessons < FIRST_LESSONS) & (self->counted[i] != 0) &
           (self->information[packed_at(i, i)] <
            NEGLIGIBLE * scoring_memory(&self->params[i], *self->lessons));
}

LANE_INLINE void scoring_draw_strays(const scoring *self)
{
    lane_mask any = {0};
    for (size_t i = 0; i < self->count; i++)
        if (self->scales >> i & 1)
            any |= scoring_strays(self, i);
    if (!lane_any(any))
        return;
    lane *growth = self->factor, sum = {0}, others = {0};
    for (size_t i = 0; i < self->count; i++) {
        if (!(self->scales >> i & 1))
            continue;
        lane_mask grows = self->starts[i] > 0, counts = grows & lane_not(scoring_strays(self, i));
        growth[i] = lane_select(grows, lane_log(self->values[i] / self->starts[i], lane_of(0)),
                                lane_of(NAN));
        sum += lane_where(counts, growth[i]);
        others += lane_where(counts, lane_of(1));
    }
    for (size_t i = 0; i < self->count; i++) {
        if (!(self->scales >> i & 1))
            continue;
        lane behind = sum / others - growth[i];
        lane drawn = self->step[i] + lane_select(behind > 0, lane_of(DRAW), lane_of(-DRAW));
        self->step[i] =
            lane_select(scoring_strays(self, i) & (lane_abs(behind) > 1), drawn, self->step[i]);
    }
}

/* A rate that is too fast to learn from is drawn down, whatever its gradient says. Only
 * lessons do that, so it ends even where the rate is truly so fast. */
LANE_INLINE void scoring_draw_rates(const scoring *self)
{
    for (size_t i = 0; i < self->count; i++) {
        lane way = lane_where(self->nis > LEAST_USUAL * self->readings,
                              self->slower[i * (FILTER_BLOCK / LANES)]);
        self->step[i] =
            lane_select((way != 0) & (way * self->step[i] < DRAW), way * DRAW, self->step[i]);
    }
}

LANE_INLINE void scoring_move(const scoring *self)
{
    lane share = lane_of(1), gain = {0};
    for (size_t i = 0; i < self->count; i++) {
        lane reach = scoring_reach(&self->params[i], self->values[i], self->starts[i]);
        share *= share_within(share * lane_abs(self->step[i]), reach);
        gain += self->gradient[i] * self->step[i];
    }
    const lane_mask moves = self->teaches & lane_finite(gain),
                    lost = self->teaches & lane_not(moves);
    for (size_t i = 0; lane_any(lost) && i < packed_size(self->count); i++)
        self->information[i] = lane_where(lane_not(lost), self->information[i]);
    /* No step may expect to gain more than this tick's surprise has cost. */
    share *= share_within(share * gain,
                          lane_select(self->nis > self->readings, self->nis, self->readings) / 2);
    for (size_t i = 0; i < self->count; i++) {
        const model_adapted *param = &self->params[i];
        lane value = self->values[i], by = share * self->step[i], leaning = by + LEAN * by * by;
        /* The fraction is close to the exponential, and the same on any machine. */
        lane next = param->logarithmic ? value * (2 + leaning) / (2 - leaning) : value + by;
        next = lane_select(next > param->max, lane_of(param->max), next);
        next = lane_select(next < param->min, lane_of(param->min), next);
        self->values[i] = lane_select(moves, next, value);
    }
}

/* Moves the values of `count` groups, and what their streams have learned of them. One group's step
 * is a long chain of divisions, so it is cut into passes over all the groups, which can overlap. */
LANE_INLINE void scoring_step(const scoring *groups, size_t count)
{
    const scoring *end = groups + count;
    for (const scoring *self = groups; self < end; self++) {
        scoring_take_tick(self);
        scoring_count_lesson(self);
    }
    for (const scoring *self = groups; self < end; self++)
        scoring_find_step(self);
    for (const scoring *self = groups; self < end; self++) {
        if (scoring_hold_at_bounds(self))
            scoring_find_step(self);
        scoring_draw_strays(self);
        scoring_draw_rates(self);
    }
    for (const scoring *self = groups; self < end; self++)
        scoring_move(self);
}
