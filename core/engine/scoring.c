#include "core/engine/scoring.h"

#include <string.h>

#include "core/linalg/packed.h"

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

/* During the first lessons, a logarithm with less information a tick than this has been left behind
 * by the others, or has run away, to where the data no longer say which way to go. It is drawn, by
 * this much a tick, to where it would be had it grown as they have. */
#define FIRST_LESSONS 200
#define NEGLIGIBLE 1e-4
#define DRAW 0.2

typedef struct {
    const model_adapted *params;
    size_t count;
    double *information;
    double gradient[FILTERD_MAX_ADAPTED], diagonal[FILTERD_MAX_ADAPTED], step[FILTERD_MAX_ADAPTED];
} scoring;

static inline double share_within(double size, double most)
{
    return size > most ? most / size : 1;
}

/* Solves A x = b in place of b, for a packed A that it overwrites. A row whose pivot is not
 * positive gets 0. */
static void solve(size_t n, double *A, double *x)
{
    for (size_t j = n; j-- > 0;) {
        double *column = A + packed_size(j), inverse = column[j] > 0 ? 1 / column[j] : 0;
        for (size_t k = j; k-- > 0;) {
            double share = column[k] * inverse, *other = A + packed_size(k);
            for (size_t i = 0; i <= k; i++)
                other[i] -= share * column[i];
            x[k] -= share * x[j];
            column[k] = share;
        }
        x[j] *= inverse;
    }
    for (size_t j = 1; j < n; j++)
        for (size_t k = 0; k < j; k++)
            x[j] -= A[packed_at(k, j)] * x[k];
}

/* Adds the tick to the information, and sets the gradient and the diagonal with its ridge. A
 * parameter that the tick says nothing of neither moves nor forgets. */
static void take_tick(scoring *self, scoring_tick tick, double lessons)
{
    const double readings = (double)tick.readings, *g = tick.gradient;
    const double telling = share_within(tick.nis, 2 * readings + MOST_TELLING);
    const double counting = share_within(tick.nis, readings + MOST_SURPRISE);
    double keep[FILTERD_MAX_ADAPTED], *entry = self->information;
    for (size_t j = 0; j < self->count; j++) {
        double memory = scoring_memory(&self->params[j], lessons), fading = 1 / memory;
        keep[j] = g[j] != 0 ? 1 - fading / 2 : 1;
        for (size_t i = 0; i <= j; i++, entry++)
            *entry = *entry * (keep[i] * keep[j]) + (telling * g[i]) * (telling * g[j]);
        self->gradient[j] = counting * g[j];
        self->diagonal[j] = entry[-1] * (1 + OWN_RIDGE);
        if (g[j] == 0)
            self->diagonal[j] = 0;
        else if (self->params[j].logarithmic)
            self->diagonal[j] += fabs(self->gradient[j]) +
                                 LOG_RIDGE * sqrt(entry[-1] * fading) *
                                     (memory > AGILE ? memory * (1.0 / AGILE) : 1) +
                                 LEAST_RIDGE * memory;
    }
}

/* The count stops once every parameter has its whole memory. */
static void count_lesson(const scoring *self, scoring_tick tick, double *lessons)
{
    const double readings = (double)tick.readings;
    bool young = false;
    for (size_t i = 0; i < self->count; i++)
        young |= scoring_memory(&self->params[i], *lessons) < self->params[i].param->adapt;
    if (tick.nis > 2 * readings + MOST_USUAL)
        *lessons = *lessons > UNLEARNED ? *lessons - UNLEARNED : 0;
    else if (young && tick.nis > LEAST_USUAL * readings)
        ++*lessons;
}

static void find_step(scoring *self)
{
    double A[FILTERD_MAX_ADAPTED * (FILTERD_MAX_ADAPTED + 1) / 2];
    for (size_t j = 0, at = 0; j < self->count; j++, at++) {
        for (size_t i = 0; i < j; i++, at++)
            A[at] = self->information[at];
        A[at] = self->diagonal[j];
        self->step[j] = self->gradient[j];
    }
    solve(self->count, A, self->step);
}

/* Takes out the parameters that press on a bound, since the others' steps count on their moving.
 * Returns whether there are any. */
static bool hold_at_bounds(scoring *self, const double *data)
{
    bool any = false;
    for (size_t i = 0; i < self->count; i++) {
        const model_adapted *param = &self->params[i];
        if (self->step[i] > 0 ? data[param->at] >= param->max : data[param->at] <= param->min) {
            self->diagonal[i] = 0;
            any = true;
        }
    }
    return any;
}

static void draw_strays(scoring *self, const double *data, const double *start, double lessons)
{
    uint64_t strays = 0;
    for (size_t i = 0; i < self->count; i++)
        if (self->params[i].logarithmic && self->gradient[i] != 0 &&
            self->information[packed_at(i, i)] <
                NEGLIGIBLE * scoring_memory(&self->params[i], lessons))
            strays |= UINT64_C(1) << i;
    double growth[FILTERD_MAX_ADAPTED], sum = 0, others = 0;
    for (size_t i = 0; strays && i < self->count; i++) {
        bool counts = self->params[i].logarithmic && start[i] > 0;
        growth[i] = counts ? log(data[self->params[i].at] / start[i]) : NAN;
        if (counts && !(strays >> i & 1)) {
            sum += growth[i];
            others++;
        }
    }
    for (size_t i = 0; others > 0 && i < self->count; i++)
        if (strays >> i & 1 && fabs(sum / others - growth[i]) > 1)
            self->step[i] += copysign(DRAW, sum / others - growth[i]);
}

void scoring_step(const filterd_model *model, double *data, scoring_tick tick)
{
    const double readings = (double)tick.readings, *start = data + model->stream.starts;
    scoring self;
    self.params = model->adapted;
    self.count = model->info.adapted;
    self.information = data + model->stream.information;
    take_tick(&self, tick, data[model->stream.lessons]);
    count_lesson(&self, tick, data + model->stream.lessons);
    find_step(&self);
    if (hold_at_bounds(&self, data))
        find_step(&self);
    if (data[model->stream.lessons] < FIRST_LESSONS)
        draw_strays(&self, data, start, data[model->stream.lessons]);

    double share = 1, gain = 0;
    for (size_t i = 0; i < self.count; i++) {
        double reach = scoring_reach(&self.params[i], data[self.params[i].at], start[i]);
        share *= share_within(share * fabs(self.step[i]), reach);
        gain += tick.gradient[i] * self.step[i];
    }
    if (!isfinite(gain)) {
        memset(self.information, 0, packed_size(self.count) * sizeof *self.information);
        return;
    }
    /* No step may expect to gain more than this tick's surprise has cost. */
    share *= share_within(share * gain, (tick.nis > readings ? tick.nis : readings) / 2);
    for (size_t i = 0; i < self.count; i++) {
        const model_adapted *param = &self.params[i];
        double by = share * self.step[i], leaning = by + LEAN * by * by;
        /* The fraction is close to the exponential, and the same on any machine. */
        double next = param->logarithmic ? data[param->at] * (2 + leaning) / (2 - leaning)
                                         : data[param->at] + by;
        data[param->at] = next < param->min ? param->min : next > param->max ? param->max : next;
    }
}
