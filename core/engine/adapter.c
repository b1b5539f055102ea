#ifndef LANES
#define LANES LANES_NATIVE
#endif

#include "core/engine/adapter.h"

#include "core/engine/rates.h"
#include "core/engine/scoring.h"
#include "core/linalg/transpose.h"

/* A nudge is this share of a parameter's reach, or less where that would move loglik by more than
 * the root of MOST_EFFECT. */
#define NUDGE 1e-5
#define MOST_EFFECT 1e-6

/* A smaller change of loglik is only its rounding. */
#define ROUNDINGS (8 * DBL_EPSILON)

/* A sensor is stuck once it has repeated a value for so many times as long as it usually does. */
#define STUCK_RUNS 8
#define RUNS_REMEMBERED 32

#define WILD_REMEMBERED 64

typedef struct {
    lane last, run, usual, wild;
} lane_habits;
_Static_assert(sizeof(lane_habits) == LANES * sizeof(channel_habits), "they are the same fields");

/* The ticks of LANES seats. */
typedef struct {
    lane *kept;            /* the streams' data from stream.starts up to stream.filters */
    lane *values, *nudges; /* per parameter */
    lane readings;         /* how many can be learned from */
    lane_mask shadowed;    /* the seat has shadows */
    lane_mask based;       /* and one that is not nudged, since its stream took other readings */
} lesson;

typedef struct {
    adapter base;
    const filterd_model *model;
    size_t rank, groups;
    seat_set live, based;    /* as in the lessons */
    double *y[FILTER_BLOCK]; /* per channel: the readings before the gate, then those that count */
    double *from[FILTER_BLOCK]; /* each stream's data. An idle seat repeats another's */
    double *to[FILTER_BLOCK];   /* the same, but `nowhere` for an idle seat */
    double *nowhere;
    rates *rates;   /* or NULL */
    double *slower; /* see rates_check */
    shadow_runner *runner;
    shadow_set *sets;  /* per parameter, and then the one that is not nudged */
    lane *law, *moved; /* scratch for one group */
    lesson lessons[FILTER_BLOCK / LANES];
    scoring steps[FILTER_BLOCK / LANES];
} learner;

#define KEPT(of, part) ((of)->kept + (model->stream.part - model->stream.starts))

static void begin(adapter *base, const filter_block *block)
{
    learner *self = (learner *)base;
    self->rank = block->rank;
    for (size_t j = 0; j < self->model->info.channels; j++)
        for (size_t k = 0; k < block->count; k++)
            self->y[k][j] = block->y[k][j];
}

LANE_INLINE lane_mask mask_of(seat_set seats, size_t g)
{
    static const _Alignas(64) int64_t bits[] = {1, 2, 4, 8, 16, 32, 64, 128};
    lane_mask bit;
    memcpy(&bit, bits, sizeof bit);
    return (bit & (int64_t)(seats >> g * LANES)) != 0;
}

LANE_INLINE seat_set seats_of(lane_mask mask, size_t g)
{
    int64_t each[LANES];
    memcpy(each, &mask, sizeof each);
    seat_set seats = 0;
    if (!lane_any(lane_not(mask)))
        seats = (1U << LANES) - 1;
    else if (lane_any(mask))
        for (int l = 0; l < LANES; l++)
            seats |= (seat_set)(each[l] & 1) << l;
    return seats << g * LANES;
}

/* Entry `at` of each of a group's rows, put together in a register. */
LANE_INLINE lane gather(double *const *rows, size_t at)
{
#if LANES == 1
    return rows[0][at];
#else
    lane x;
#pragma GCC unroll 8
    for (int l = 0; l < LANES; l++)
        x[l] = rows[l][at];
    return x;
#endif
}

/* Notes a reading, and says whether it is one more of a stuck sensor. */
LANE_INLINE lane_mask is_stuck(lane_habits *of, lane y, lane_mask read)
{
    lane longest = STUCK_RUNS * (1 + of->usual), repeats = lane_least(of->run, longest) - 1;
    lane_mask ends = read & (y != of->last) & (of->run > 0);
    of->usual = lane_select(ends, of->usual + (repeats - of->usual) / RUNS_REMEMBERED, of->usual);
    of->run = lane_where(lane_not(ends), of->run) + lane_where(read, lane_of(1));
    of->last = lane_select(read, y, of->last);
    return of->run > longest;
}

/* Notes whether a reading lies beyond the gate, and says whether the gate acted on it. */
LANE_INLINE lane_mask is_gated(lane_habits *of, lane_mask wild, lane_mask read, lane lessons)
{
    lane_mask gated = wild & (of->wild <= HABITS_MOST_WILD);
    lane span = lane_least(lessons + 4, lane_of(WILD_REMEMBERED));
    lane share = of->wild + (lane_where(wild, lane_of(1)) - of->wild) / span;
    of->wild = lane_select(read, lane_where(share >= DBL_EPSILON, share), of->wild);
    return gated;
}

/* Leaves out the readings that teach nothing, and decides which seats have shadows. */
LANE_INLINE void choose_readings(learner *self, const filter_block *block, size_t g)
{
    const filterd_model *model = self->model;
    const double sigmas = model->info.spec->gate.sigmas;
    const size_t m = model->info.channels;
    const lane_mask live = mask_of(self->live, g);
    lesson *of = &self->lessons[g];
    lane_mask other = {0};
    of->readings = lane_of(0);
    for (size_t j = 0; j < m; j++) {
        lane_habits *habits = (lane_habits *)KEPT(of, habits) + j;
        lane y = gather(self->y + g * LANES, j);
        lane_mask read = live & lane_finite(y), left_out = is_stuck(habits, y, read);
        if (sigmas > 0) {
            double *rows[LANES];
            for (size_t l = 0; l < LANES; l++)
                rows[l] = block->z + (g * LANES + l) * m;
            lane z = gather(rows, j);
            left_out |= is_gated(habits, read & (lane_abs(z) > sigmas), read, *KEPT(of, lessons));
        }
        left_out &= read;
        other |= left_out;
        of->readings += lane_where(read & lane_not(left_out), lane_of(1));
        for (seat_set left = seats_of(left_out, g); left; left &= left - 1)
            self->y[__builtin_ctz(left)][j] = NAN;
    }
    of->based = other & (of->readings > 0);
    of->shadowed = of->based | (live & lane_not(other));
}

/* Away from the bound above, where the model may end. */
LANE_INLINE lane nudge_for(const filterd_model *model, const lesson *of, size_t i)
{
    const model_adapted *param = &model->adapted[i];
    lane value = of->values[i], information = KEPT(of, information)[packed_at(i, i)];
    lane nudge = NUDGE * scoring_reach(param, value, KEPT(of, starts)[i]);
    lane most = MOST_EFFECT * scoring_memory(param, *KEPT(of, lessons));
    lane_mask strong = nudge * nudge * information > most;
    if (lane_any(strong))
        nudge = lane_select(strong, lane_sqrt(most / information), nudge);
    lane next = value + (param->logarithmic ? nudge * value : nudge);
    return lane_select(next > param->max, -nudge, nudge);
}

/* Gives a set's shadows their streams' laws, moved `by` along a slope. */
LANE_INLINE void cast(const learner *self, size_t g, const lane *slope, lane by, shadow_set *set)
{
    const filterd_model *model = self->model;
    const stream_layout *at = &model->stream;
    const size_t n = model->system.n;
    lane *law = self->moved;
    for (size_t i = 0; i < system_law_size(n); i++)
        law[i] = self->law[i] + by * slope[i];
    for (size_t i = 0; i < n; i++) {
        lane *pivot = &law[n + packed_at(i, i)];
        *pivot = lane_where(lane_not(*pivot < 0), *pivot);
    }
    transpose(false, system_law_size(n), set->data + g * LANES, at->law, law);
    for (size_t k = g * LANES; (model->system.path || self->rank) && k < (g + 1) * LANES; k++) {
        for (size_t i = model->path.last; i < model->path.features; i++)
            set->data[k][i] = self->from[k][i];
        for (size_t i = at->diffuse; i < at->diffuse + self->rank * n; i++)
            set->data[k][i] = self->from[k][i];
    }
}

static void probe(adapter *base, const filter_block *block)
{
    learner *self = (learner *)base;
    const filterd_model *model = self->model;
    const stream_layout *at = &model->stream;
    const size_t p = model->info.adapted, size = system_law_size(model->system.n);
    self->live = (seat_set)((UINT64_C(1) << block->count) - 1) & ~block->refused;
    self->groups = self->live ? (block->count + LANES - 1) / LANES : 0;
    for (size_t k = 0; k < self->groups * LANES; k++) {
        bool live = self->live >> k & 1;
        self->from[k] = block->data[live ? k : (size_t)__builtin_ctz(self->live)];
        self->to[k] = live ? block->data[k] : self->nowhere;
    }
    seat_set shadowed = self->based = 0, young = 0;
    for (size_t g = 0; g < self->groups; g++) {
        lesson *of = &self->lessons[g];
        double *const *from = self->from + g * LANES;
        transpose(true, at->filters - at->starts, from, at->starts, of->kept);
        for (size_t i = 0; i < size; i++)
            self->law[i] = gather(from, at->law + i);
        choose_readings(self, block, g);
        for (size_t i = 0; i < p; i++) {
            lane value = of->values[i] = gather(from, model->adapted[i].at);
            lane nudge = of->nudges[i] = nudge_for(model, of, i);
            ((lane *)self->sets[i].value)[g] =
                value + (model->adapted[i].logarithmic ? nudge * value : nudge);
            cast(self, g, KEPT(of, slopes) + i * size, nudge, &self->sets[i]);
        }
        if (lane_any(of->based))
            cast(self, g, KEPT(of, slopes), lane_of(0), &self->sets[p]);
        shadowed |= seats_of(of->shadowed, g);
        self->based |= seats_of(of->based, g);
        if (self->rates)
            young |= seats_of(*KEPT(of, lessons) < FIRST_LESSONS, g);
    }
    if (self->rates)
        rates_check(self->rates, block, young & shadowed, self->slower);
    for (size_t i = 0; i <= p; i++)
        self->sets[i].seats = i < p ? shadowed : self->based;
    shadows_run(self->runner, block, self->rank, self->y, self->sets, p + 1);
}

/* Where the shadows of parameter i ran, sets its slope from their laws and self->law, which are
 * `filtered` there. Returns the slope of loglik, or 0 if it has none. */
LANE_INLINE lane compare(const learner *self, size_t g, size_t i, lane loglik, lane_mask filtered)
{
    const filterd_model *model = self->model;
    const size_t size = system_law_size(model->system.n);
    const lesson *of = &self->lessons[g];
    const shadow_set *set = &self->sets[i];
    lane *slope = KEPT(of, slopes) + i * size, inverse = 1 / of->nudges[i];
    filtered &= mask_of(set->seats, g);
    for (size_t j = 0; j < size; j++) {
        self->moved[j] =
            (gather(set->data + g * LANES, model->stream.law + j) - self->law[j]) * inverse;
        filtered &= lane_finite(self->moved[j]);
    }
    for (size_t j = 0; j < size; j++)
        slope[j] = lane_select(of->shadowed, lane_where(filtered, self->moved[j]), slope[j]);
    lane gain = ((const lane *)set->loglik)[g] - loglik;
    lane_mask real = lane_abs(gain) > ROUNDINGS * (1 + lane_abs(loglik));
    return lane_where(of->shadowed & real & lane_finite(gain * inverse), gain * inverse);
}

/* Sets the slopes, and what scoring needs of the tick. */
LANE_INLINE void compare_all(learner *self, const filter_block *block, size_t g)
{
    const filterd_model *model = self->model;
    const filterd_engine_layout *parts = &model->info.layout.engine[FILTERD_REFERENCE];
    const size_t p = model->info.adapted, size = system_law_size(model->system.n);
    const shadow_set *base = &self->sets[p];
    const lesson *of = &self->lessons[g];
    double *laws[LANES], *values[LANES];
    seat_set shifts = 0;
    for (size_t l = 0, k = g * LANES; l < LANES; l++, k++) {
        size_t seat = k < block->count ? k : 0;
        laws[l] = self->based >> k & 1 ? base->data[k] : self->from[k];
        values[l] = block->values[seat];
        shifts |= (seat_set)((block->out[seat].flags & FILTERD_FLAG_SHIFT) != 0) << k;
    }
    for (size_t i = 0; i < size; i++)
        self->law[i] = gather(laws, model->stream.law + i);
    lane loglik =
        lane_select(of->based, ((const lane *)base->loglik)[g], gather(values, parts->loglik));
    lane nis = lane_select(of->based, ((const lane *)base->nis)[g], gather(values, parts->nis));

    scoring *step = &self->steps[g];
    step->teaches = of->shadowed & lane_finite(loglik) & lane_finite(nis);
    for (size_t i = 0; i < p; i++) {
        lane slope = compare(self, g, i, loglik, lane_not(of->based) | mask_of(base->seats, g));
        KEPT(of, proven)[i] = lane_select(slope != 0, of->values[i], KEPT(of, proven)[i]);
        step->gradient[i] = lane_where(step->teaches, slope);
    }
    step->nis = lane_where(step->teaches, nis);
    step->readings = of->readings;

    /* After a shift, the law owes little to its past. */
    for (size_t i = 0; shifts && i < p * size; i++)
        KEPT(of, slopes)[i] = lane_where(lane_not(mask_of(shifts, g)), KEPT(of, slopes)[i]);
}

static void learn(adapter *base, const filter_block *block)
{
    learner *self = (learner *)base;
    const filterd_model *model = self->model;
    for (size_t g = 0; g < self->groups; g++)
        compare_all(self, block, g);
    scoring_step(self->steps, self->groups);
    for (size_t g = 0; g < self->groups; g++) {
        const lesson *of = &self->lessons[g];
        double *const *to = self->to + g * LANES;
        transpose(false, model->stream.filters - model->stream.proven, to, model->stream.proven,
                  KEPT(of, proven));
        for (size_t i = 0; i < model->info.adapted; i++)
            transpose(false, 1, to, model->adapted[i].at, &of->values[i]);
    }
}

static lane *lanes_of(arena *pool, size_t count)
{
    return arena_alloc(pool, count, sizeof(lane));
}

static adapter *create(const filterd_model *model, size_t capacity, shadow_runner *runner,
                       arena *pool)
{
    const size_t p = model->info.adapted, m = model->info.channels;
    const size_t size = system_law_size(model->system.n);
    learner *self = arena_alloc(pool, 1, sizeof *self);
    *self = (learner){.base = {begin, probe, learn},
                      .model = model,
                      .nowhere = arena_alloc(pool, model->stream.filters, sizeof(double)),
                      .rates = rates_new(model, pool),
                      .slower = arena_alloc(pool, p * FILTER_BLOCK, sizeof(double)),
                      .runner = runner,
                      .sets = arena_alloc(pool, p + 1, sizeof *self->sets),
                      .law = lanes_of(pool, size),
                      .moved = lanes_of(pool, size)};
    for (size_t i = 0; i <= p; i++) {
        self->sets[i].slot = i < p ? SLOT_PATH + model->adapted[i].at : FORMULA_NO_SLOT;
        for (size_t k = 0; k < FILTER_BLOCK; k++)
            self->sets[i].data[k] =
                k < capacity ? arena_alloc(pool, model->stream.held_since, sizeof(double))
                             : self->nowhere;
    }
    for (size_t k = 0; k < FILTER_BLOCK; k++)
        self->y[k] = arena_alloc(pool, m, sizeof(double));
    uint64_t scales = 0;
    for (size_t i = 0; i < p; i++)
        scales |= (uint64_t)(model->adapted[i].logarithmic && !rates_has(self->rates, i)) << i;
    for (size_t g = 0; g * LANES < capacity; g++) {
        lesson *of = &self->lessons[g];
        *of = (lesson){.kept = lanes_of(pool, model->stream.filters - model->stream.starts),
                       .values = lanes_of(pool, p),
                       .nudges = lanes_of(pool, p)};
        self->steps[g] = (scoring){.params = model->adapted,
                                   .count = p,
                                   .scales = scales,
                                   .values = of->values,
                                   .information = KEPT(of, information),
                                   .lessons = KEPT(of, lessons),
                                   .starts = KEPT(of, starts),
                                   .slower = (const lane *)self->slower + g,
                                   .gradient = lanes_of(pool, p),
                                   .counted = lanes_of(pool, p),
                                   .diagonal = lanes_of(pool, p),
                                   .step = lanes_of(pool, p),
                                   .factor = lanes_of(pool, packed_size(p))};
    }
    return &self->base;
}

const adapter_maker CPU_VARIANT(adapter_new) = create;
