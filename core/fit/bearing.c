#include "core/fit/bearing.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "core/base/memory.h"

#define SLACK 1.001   /* of a turn, since 2 pi may be printed as 6.284 */
#define SMOOTH 0.15   /* of a turn: the root mean square of the moves, taken the short way round */
#define LIKE_OTHERS 3 /* times that, for the moves that pass the end of the turn */

static bool named_as_one(const char *name)
{
    static const char *const words[] = {"bearing",   "heading",  "azimuth", "course",
                                        "direction", "wind_dir", "winddir"};
    /* A machine's bearing has a temperature or a vibration, which its column's name goes on to. */
    for (size_t i = 0, length = strlen(name); i < COUNT_OF(words); i++) {
        const char *found = strcasestr(name, words[i]),
                   *rest = found ? found + strlen(words[i]) : "";
        if (found && (rest == name + length || strcasestr(rest, "deg")))
            return true;
    }
    return false;
}

static bool wraps(const filterd_series *readings, double period)
{
    double squares = 0, wrap_squares = 0, count = 0;
    for (size_t i = 1; i < readings->count; i++) {
        double move = readings->values[i] - readings->values[i - 1];
        double short_way = remainder(move, period);
        squares += short_way * short_way / (double)readings->count;
        if (fabs(move) > period / 2) {
            wrap_squares += short_way * short_way;
            count++;
        }
    }
    return count && sqrt(squares) < SMOOTH * period &&
           sqrt(wrap_squares / count) <= LIKE_OTHERS * sqrt(squares);
}

double bearing_period(const filterd_series *readings, const char *name)
{
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < readings->count; i++) {
        low = fmin(low, readings->values[i]);
        high = fmax(high, readings->values[i]);
    }
    static const double periods[] = {2 * M_PI, 360};
    for (size_t i = 0; i < COUNT_OF(periods); i++) {
        double turn = periods[i] * SLACK;
        if (!(low >= 0 && high <= turn) && !(low >= -turn / 2 && high <= turn / 2))
            continue;
        /* Readings below 2 pi could be in either unit, which only a wrap tells apart. */
        return wraps(readings, periods[i]) || (i && named_as_one(name)) ? periods[i] : 0;
    }
    return 0;
}

void bearing_unwrap(filterd_series *readings, double period)
{
    double *y = readings->values;
    for (size_t i = 1; i < readings->count; i++)
        y[i] += period * round((y[i - 1] - y[i]) / period);
}
