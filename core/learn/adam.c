#include "core/learn/adam.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"

#define EPSILON 1e-8 /* keeps a weight with no gradient still */

typedef struct {
    double first, second, decay;
} moments;

struct adam {
    adam_settings settings;
    size_t count, step, taken;
    moments of[];
};

adam *adam_new(size_t count, const adam_settings *settings)
{
    adam *optimiser = memory_new(1, sizeof *optimiser + count * sizeof(moments));
    optimiser->settings = *settings;
    optimiser->count = count;
    return optimiser;
}

void adam_free(adam *optimiser)
{
    free(optimiser);
}

void adam_decay(adam *optimiser, size_t first, size_t count, double decay)
{
    for (size_t i = first; i < first + count; i++)
        optimiser->of[i].decay = decay;
}

double adam_schedule(const adam_settings *settings, size_t step)
{
    double rise = fmin(1, (double)(step + 1) / (double)(settings->warmup + 1));
    return rise * 0.5 * (1 + cos(M_PI * fmin(1, (double)step / (double)settings->steps)));
}

bool adam_step(adam *optimiser, double *weights, const double *gradient)
{
    const adam_settings *s = &optimiser->settings;
    double rate = s->rate * adam_schedule(s, optimiser->step++), square = 0;
    for (size_t i = 0; i < optimiser->count; i++)
        square += gradient[i] * gradient[i];
    if (!isfinite(square))
        return false;

    double scale = square > s->clip * s->clip ? s->clip / sqrt(square) : 1;
    double taken = (double)++optimiser->taken;
    double unbias1 = 1 / (1 - pow(s->beta1, taken)), unbias2 = 1 / (1 - pow(s->beta2, taken));
    for (size_t i = 0; i < optimiser->count; i++) {
        moments *m = &optimiser->of[i];
        double g = scale * gradient[i];
        m->first = s->beta1 * m->first + (1 - s->beta1) * g;
        m->second = s->beta2 * m->second + (1 - s->beta2) * g * g;
        weights[i] -= rate * (m->first * unbias1 / (sqrt(m->second * unbias2) + EPSILON) +
                              m->decay * weights[i]);
    }
    return true;
}
