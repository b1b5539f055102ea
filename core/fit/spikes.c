#include "core/fit/spikes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/learn/quantile.h"

#define WINDOW 7         /* readings, whose median withstands three spikes among them */
#define FAR 5.0          /* deviations of a move from one reading to the next */
#define USUAL 0.7        /* share of the moves that must be free of spikes, which cause two each */
#define USUAL_SIZE 1.036 /* that quantile of a normal's size */

void spikes_remove(const filterd_series *readings, double step, filterd_series *out)
{
    const double *y = readings->values;
    size_t count = readings->count;
    double *moves = memory_new(count, sizeof *moves);
    for (size_t i = 1; i < count; i++)
        moves[i - 1] = fabs(y[i] - y[i - 1]);
    double far = FAR * fmax(learn_quantile(moves, count - 1, USUAL) / USUAL_SIZE, step);
    free(moves);
    out->count = 0;
    for (size_t i = 0; i < count; i++) {
        double window[WINDOW];
        size_t first = i < WINDOW / 2 ? 0 : i - WINDOW / 2;
        memcpy(window, y + (first + WINDOW > count ? count - WINDOW : first), sizeof window);
        if (far > 0 && fabs(y[i] - learn_quantile(window, WINDOW, 0.5)) > far)
            continue;
        out->t[out->count] = readings->t[i];
        out->values[out->count++] = y[i];
    }
}
