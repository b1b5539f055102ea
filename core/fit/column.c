#include "core/fit/column.h"

#include <float.h>
#include <math.h>

#include "core/base/memory.h"
#include "core/learn/moments.h"
#include "core/learn/quantile.h"

#define SAMPLE 2048          /* moves that are enough to show a step */
#define ON_GRID 0.9          /* of them must be whole steps; a few trades fall between cents */
#define LEAST_MOVES 8        /* to believe any step but 1, 0.1, 0.01 and so on */
#define FINEST_STEP 1e-12    /* of the readings' size; below it, doubles cannot show a step */
#define LEAST_STILL 0.02     /* share of readings that repeat, where a converter's steps show */
#define CONVERTER_SLACK 0.02 /* steps: its readings are rounded again when they are printed */

static bool on_grid(const double *moves, size_t count, double step, double slack)
{
    size_t whole = 0;
    for (size_t i = 0; i < count; i++)
        whole += moves[i] > step / 2 && fabs(remainder(moves[i], step)) <= slack;
    return (double)whole >= ON_GRID * (double)count;
}

/* The largest step of which most moves are multiples: a power of ten, as text gives, or else one of
 * the smaller moves, as a converter or a tick size gives. Sorts the moves, which are above 0. */
static double find_step(double *moves, size_t count, double largest, bool often_still)
{
    double median = learn_quantile(moves, count, 0.5), step = 0;
    int power = (int)floor(log10(median * (1 + CONVERTER_SLACK)));
    for (power = count < LEAST_MOVES && power > 0 ? 0 : power;
         !step && pow(10, power) > FINEST_STEP * largest; power--)
        if (on_grid(moves, count, pow(10, power), 4 * DBL_EPSILON * largest))
            step = pow(10, power);
    static const double shares[] = {0, 0.1, 0.5};
    for (size_t i = 0; often_still && count >= LEAST_MOVES && i < COUNT_OF(shares); i++) {
        double move = moves[(size_t)(shares[i] * (double)count)];
        if (move > 1.5 * step && on_grid(moves, count, move, CONVERTER_SLACK * move))
            step = move;
    }
    return step;
}

column_summary column_summarise(const filterd_series *series, size_t count, size_t column)
{
    column_summary out = {0};
    running_moments level = {0}, move = {0};
    double moves[SAMPLE];
    size_t moved = 0, still = 0;
    for (const filterd_series *s = series; s < series + count; s++) {
        double before = NAN;
        int64_t before_at = 0;
        for (size_t i = 0; i < s->count; i++) {
            double y = s->values[i * s->width + column], change = fabs(y - before);
            if (!isfinite(y))
                continue;
            moments_add(&level, y);
            moments_add(&move, change * change);
            out.largest = fmax(out.largest, fabs(y));
            out.ties += !isnan(change) && s->t[i] == before_at;
            out.repeats += change == 0 && s->t[i] == before_at;
            still += change == 0;
            if (change > 0 && isfinite(change) && moved < SAMPLE)
                moves[moved++] = change;
            before = y;
            before_at = s->t[i];
        }
    }
    out.count = (size_t)level.count;
    out.mean = level.mean;
    out.variance = level.squares / level.count;
    out.move_square = move.mean;
    out.constant = !moved;
    if (moved)
        out.step = find_step(moves, moved, out.largest, (double)still >= LEAST_STILL * move.count);
    return out;
}
