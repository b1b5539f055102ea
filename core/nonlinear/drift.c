#include "core/nonlinear/drift.h"

#define LANES LANES_NATIVE
#include "core/linalg/lane.h"

#define STAGES_MOST 7

/* A drift that jumps, such as dry friction, would never meet a tight tolerance, so after PATIENCE
 * tries it is eased at each further one. */
#define LOOSEST 1e-2
#define PATIENCE 48
#define EASING 1.2

/* A classical step is halved if it spans about a time scale, well before it would be unstable. */
#define ROUGH 0.1
#define MOST_HALVINGS 10

/* A point runs away to infinity if it is further from the first than so many times the points'
 * first spread, and has been doubling that distance in ever less of the time so far. */
#define RUNAWAY_DISTANCE 3
#define RUNAWAY_PACE 10
#define SUSPICION 6 /* tries, before which none is looked for */

/* A spread counts as at least this share of the state itself. */
#define LEAST_SPREAD 1e-6

/* A noise that reads the state is followed by Euler's method, which needs shorter steps. */
#define NOISE_CARE 20

/* Row s of a tableau gives the point of stage s + 1. */
typedef double tableau_row[STAGES_MOST];
static const tableau_row classical[] = {
    {0.5}, {0, 0.5}, {0, 0, 1}, {1. / 6, 1. / 3, 1. / 3, 1. / 6}};
static const tableau_row dormand_prince[] = {
    {1. / 5},
    {3. / 40, 9. / 40},
    {44. / 45, -56. / 15, 32. / 9},
    {19372. / 6561, -25360. / 2187, 64448. / 6561, -212. / 729},
    {9017. / 3168, -355. / 33, 46732. / 5247, 49. / 176, -5103. / 18656},
    {35. / 384, 0, 500. / 1113, 125. / 192, -2187. / 6784, 11. / 84}};
static const tableau_row dormand_prince_error = {
    71. / 57600, 0, -71. / 16695, 71. / 1920, -17253. / 339200, 22. / 525, -1. / 40};

struct drift {
    equations *eq;
    lane *start, *slopes[STAGES_MOST]; /* states x capacity, as the points are */
    bool *gone;                        /* per point: it ran away */
    double *jacobian;                  /* states x states */
};

static drift *drift_new(equations *eq, arena *pool)
{
    size_t n = eq->sys->n;
    drift *d = arena_alloc(pool, 1, sizeof *d);
    d->eq = eq;
    d->start = arena_alloc(pool, n * eq->capacity, sizeof(double));
    for (size_t s = 0; s < STAGES_MOST; s++)
        d->slopes[s] = arena_alloc(pool, n * eq->capacity, sizeof(double));
    d->gone = arena_alloc(pool, eq->capacity, sizeof(bool));
    d->jacobian = arena_alloc(pool, n * n, sizeof(double));
    return d;
}

static void evaluate(const drift *d, size_t count, lane *restrict slopes)
{
    const equations *eq = d->eq;
    size_t n = eq->sys->n, apart = eq->capacity / LANES, used = (count + LANES - 1) / LANES;
    const double *c = eq->coefficients + eq->sys->c, *F = eq->coefficients + eq->sys->F;
    const lane *points = (const lane *)eq->points;
    pointwise_run(eq->motion.linked, count);
    for (size_t i = 0; i < n; i++) {
        lane *row = slopes + i * apart;
        for (size_t k = 0; k < used; k++)
            row[k] = lane_of(c[i]);
        for (size_t j = 0; j < n; j++) {
            double f = F[i * n + j];
            for (size_t k = 0; f != 0 && k < used; k++)
                row[k] += f * points[j * apart + k];
        }
    }
    for (const equation_term *t = eq->motion.terms; t < eq->motion.terms + eq->motion.means; t++) {
        const lane *values = (const lane *)t->values;
        for (size_t k = 0; k < used; k++)
            slopes[t->row * apart + k] += lane_where(lane_finite(values[k]), values[k]);
    }
}

LANE_INLINE lane combine(const drift *d, const double *weights, size_t stages, size_t at)
{
    lane sum = weights[0] * d->slopes[0][at];
#pragma GCC unroll 8
    for (size_t s = 1; s < stages; s++)
        sum += weights[s] * d->slopes[s][at];
    return sum;
}

/* From `start` and its slope, leaves the step's end in the points. */
LANE_INLINE void run_stages(const drift *d, const tableau_row *rows, size_t stages, size_t count,
                            double h)
{
    size_t n = d->eq->sys->n, apart = d->eq->capacity / LANES, used = (count + LANES - 1) / LANES;
    lane *restrict points = (lane *)d->eq->points;
#pragma GCC unroll 8
    for (size_t s = 0; s < stages; s++) {
        if (s)
            evaluate(d, count, d->slopes[s]);
        for (size_t i = 0; i < n; i++)
            for (size_t at = i * apart; at < i * apart + used; at++)
                points[at] = d->start[at] + h * combine(d, rows[s], s + 1, at);
    }
}

static void keep_start(const drift *d, size_t count)
{
    size_t capacity = d->eq->capacity;
    for (size_t i = 0; i < d->eq->sys->n; i++) {
        double *row = d->eq->points + i * capacity;
        for (size_t k = count; k % LANES; k++)
            row[k] = row[0];
        for (size_t k = 0; k * LANES < count; k++)
            d->start[i * capacity / LANES + k] = ((lane *)row)[k];
    }
}

/* After a classical step: whether its slopes were far from a straight line in time. */
static bool was_rough(const drift *d, size_t count)
{
    const double *k[] = {(double *)d->slopes[0], (double *)d->slopes[1], (double *)d->slopes[2],
                         (double *)d->slopes[3]};
    for (size_t i = 0; i < d->eq->sys->n; i++) {
        double bend = 0, size = 0;
        for (size_t at = i * d->eq->capacity, end = at + count; at < end; at++) {
            bend += fabs(k[0][at] - k[1][at] - k[2][at] + k[3][at]);
            size += fabs(k[0][at]) + fabs(k[3][at]);
        }
        if (!(bend <= ROUGH * size))
            return true;
    }
    return false;
}

static bool step_or_halve(drift *d, size_t count, double h, int halvings)
{
    keep_start(d, count);
    evaluate(d, count, d->slopes[0]);
    run_stages(d, classical, 4, count, h);
    if (!halvings || !was_rough(d, count))
        return true;
    memcpy(d->eq->points, d->start, d->eq->sys->n * d->eq->capacity * sizeof(double));
    step_or_halve(d, count, h / 2, halvings - 1);
    step_or_halve(d, count, h / 2, halvings - 1);
    return false;
}

static bool drift_step(drift *d, size_t count, double h)
{
    return step_or_halve(d, count, h, MOST_HALVINGS);
}

/* The largest mean square of a state's error, beside its spread. Infinite after an overflow. */
static double square_error(const drift *d, size_t count, double h, const double *scale)
{
    size_t apart = d->eq->capacity / LANES, used = (count + LANES - 1) / LANES;
    const lane *points = (const lane *)d->eq->points;
    double worst = 0;
    for (size_t i = 0; i < d->eq->sys->n; i++) {
        double centre = points[i * apart][0], least = scale[i] + LEAST_SPREAD * fabs(centre);
        lane error = {0}, spread = {0};
        for (size_t at = i * apart; at < i * apart + used; at++) {
            lane miss = h * combine(d, dormand_prince_error, STAGES_MOST, at);
            error += miss * miss;
            spread += (points[at] - centre) * (points[at] - centre) + least * least;
        }
        double whole = lane_sum(spread), ratio = lane_sum(error) / (whole + DBL_MIN);
        if (!isfinite(ratio + whole))
            return INFINITY;
        worst = ratio > worst ? ratio : worst;
    }
    return worst;
}

/* After `elapsed`, with the points' slopes in the first stage. A point that runs away is marked,
 * and from then on follows the first. */
static void catch_runaways(drift *d, size_t count, double elapsed, const double *spread)
{
    size_t n = d->eq->sys->n, capacity = d->eq->capacity;
    double *points = d->eq->points, *slopes = (double *)d->slopes[0];
    for (size_t i = 0; i < n; i++)
        for (size_t k = 1; k < count; k++) {
            double apart = points[i * capacity + k] - points[i * capacity];
            if (apart * apart <= RUNAWAY_DISTANCE * RUNAWAY_DISTANCE * spread[i] ||
                (slopes[i * capacity + k] - slopes[i * capacity]) * elapsed / apart <= RUNAWAY_PACE)
                continue;
            d->gone[k] = true;
            for (size_t j = 0; j < n; j++) {
                points[j * capacity + k] = points[j * capacity];
                slopes[j * capacity + k] = slopes[j * capacity];
            }
        }
}

/* Near enough to the fifth and the tenth root that step sizes call for, and much cheaper. */
static double eighth_root(double x)
{
    return sqrt(sqrt(sqrt(x)));
}

static bool drift_flow(drift *d, size_t count, double span, double rate, double tolerance,
                       const double *scale, size_t *budget)
{
    size_t n = d->eq->sys->n, capacity = d->eq->capacity;
    double h = 2 * eighth_root(tolerance) / rate, left = span;
    double spread[FILTERD_MAX_STATES]; /* the largest square distance from the first point */
    for (size_t i = 0; i < n; i++) {
        const double *row = d->eq->points + i * capacity;
        double most = 0;
#pragma omp simd reduction(max : most)
        for (size_t k = 0; k < count; k++)
            most = (row[k] - row[0]) * (row[k] - row[0]) > most
                       ? (row[k] - row[0]) * (row[k] - row[0])
                       : most;
        spread[i] = most;
    }
    memset(d->gone, 0, count);
    keep_start(d, count);
    evaluate(d, count, d->slopes[0]);
    const size_t products = STAGES_MOST * count * n * (n + 16) / 4;
    for (size_t tries = 0; *budget && equations_may_spend(d->eq, products); tries++) {
        --*budget;
        h = h < left ? h : left;
        run_stages(d, dormand_prince, STAGES_MOST - 1, count, h);
        evaluate(d, count, d->slopes[STAGES_MOST - 1]);
        if (tries > PATIENCE)
            tolerance = fmin(tolerance * EASING, LOOSEST);
        double excess = square_error(d, count, h, scale) / (tolerance * tolerance);
        if (excess <= 1 && h == left) {
            for (size_t k = 0; tries >= SUSPICION && k < count * n; k++)
                if (d->gone[k % count])
                    d->eq->points[k / count * capacity + k % count] = NAN;
            return true;
        }
        if (excess <= 1) { /* the last slope is the next step's first */
            lane *last = d->slopes[STAGES_MOST - 1];
            d->slopes[STAGES_MOST - 1] = d->slopes[0];
            d->slopes[0] = last;
            left -= h;
            if (tries >= SUSPICION)
                catch_runaways(d, count, span - left, spread);
            keep_start(d, count);
        }
        double change = 0.9 / eighth_root(excess);
        h *= change < 0.1 ? 0.1 : change > 5 ? 5 : change;
    }
    return false;
}

static double mean_square_change(const double *after, const double *before, size_t count)
{
    double sum = 0;
    for (size_t k = 0; k < count; k++) {
        double change = after[k] - before[k];
        sum += isfinite(change) ? change * change : 0;
    }
    return sum / (double)count;
}

/* After evaluate: the size of state j's noise at each point, as far as it reads the state. */
static void noise_of(const equation *motion, size_t j, size_t count, double *out)
{
    memset(out, 0, count * sizeof *out);
    for (size_t t = motion->means; t < motion->count; t++)
        for (size_t k = 0; motion->terms[t].row == j && k < count; k++)
            out[k] += fabs(motion->terms[t].values[k]);
}

/* The root of the sum of |J_ij J_ji|. The Jacobian J is from differences on both sides, as one may
 * cancel. */
static double drift_rate(drift *d, size_t count, const double *reach)
{
    equations *eq = d->eq;
    size_t n = eq->sys->n, capacity = eq->capacity;
    double *before = (double *)d->slopes[0], *after = (double *)d->slopes[1];
    double *noise = (double *)d->slopes[2], square = 0, spreading = 0;
    keep_start(d, count);
    evaluate(d, count, d->slopes[0]);
    for (size_t j = 0; j < n; j++)
        noise_of(&eq->motion, j, count, noise + j * capacity);
    memset(d->jacobian, 0, n * n * sizeof *d->jacobian);
    for (size_t probe = 0; probe < 2 * n; probe++) {
        size_t j = probe / 2;
        double *row = eq->points + j * capacity, scale = 0.5 / reach[j] / reach[j];
        for (size_t k = 0; k < count; k++)
            row[k] += probe % 2 ? reach[j] : -reach[j];
        evaluate(d, count, d->slopes[1]);
        for (size_t i = 0; i < n; i++)
            d->jacobian[i * n + j] +=
                scale * mean_square_change(after + i * capacity, before + i * capacity, count);
        noise_of(&eq->motion, j, count, after);
        spreading += scale * mean_square_change(after, noise + j * capacity, count);
        memcpy(row, (double *)d->start + j * capacity, count * sizeof *row);
    }
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            square += sqrt(d->jacobian[i * n + j] * d->jacobian[j * n + i]);
    return sqrt(square) + NOISE_CARE * spreading;
}

const drift_kernel CPU_VARIANT(drift_kernel) = {drift_new, drift_step, drift_flow, drift_rate};
