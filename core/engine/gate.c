/* Outliers, and the lasting shifts that look like them at first. */

#include <math.h>

#include "core/engine/work.h"
#include "core/linalg/ud.h"

/* Adds independent noise to each state that the reading is correlated with, in proportion to its
 * variance, until the innovation v is one deviation. Being independent, it lets a level jump
 * without kicking its slope, yet leaves the slope free to be learned again. */
static void widen(filterd_engine *engine, size_t k, size_t channel, double v)
{
    reference_lanes *lanes = engine->lanes;
    const reference_system *sys = lanes->sys;
    size_t n = sys->n;
    belief *b = &engine->law;
    double *h = engine->scratch, *added = h + n, *P = added + n, seen = 0;
    lanes_read(lanes, lanes->law, k, system_law_size(n), b->law);
    lanes_read(lanes, lanes->coefficients + (sys->H + channel * n) * lanes->width, k, n, h);
    belief_covariance(b, P);
    for (size_t i = 0; i < n; i++)
        seen += h[i] * h[i] * P[i * n + i];
    for (size_t i = 0; i < n; i++) {
        if (seen > 0)
            added[i] = h[i] != 0 || ud_dot(n, P + i * n, h) != 0 ? v * v / seen * P[i * n + i] : 0;
        else
            added[i] = h[i] != 0 ? (v / h[i]) * (v / h[i]) : 0;
        engine->widened[i] += added[i];
    }
    belief_widen(b, added);
    lanes_write(lanes, lanes->law, k, system_law_size(n), b->law);
}

void gate_apply(filterd_engine *engine, size_t k, uint64_t diffuse)
{
    const filterd_model *model = engine->model;
    reference_lanes *lanes = engine->lanes;
    double *after = engine->strikes + k * model->info.channels;
    double sigmas = model->info.spec->gate.sigmas;
    for (size_t j = 0; j < model->info.channels; j++) {
        size_t at = j * lanes->width + lanes->place[k];
        double *v = lanes->result + lanes_innovation_at(lanes->sys) * lanes->width + at;
        double strikes = engine->starts ? 0 : engine->data[k][model->stream.strikes + j];
        after[j] = isnan(*v) ? strikes : 0;
        /* A reading with no spread was known: the update tells whether it disagrees. */
        if (diffuse >> j & 1 ||
            !(lanes->spread[at] > 0 && *v * *v > sigmas * sigmas * lanes->spread[at]))
            continue;
        if (strikes >= model->info.spec->gate.recover) {
            widen(engine, k, j, *v);
            engine->out[k].flags |= FILTERD_FLAG_SHIFT;
        } else {
            after[j] = strikes + 1;
            *v = lanes->y[j * LANES_BLOCK + k] = NAN;
            admit_drop(engine, k, j);
            engine->out[k].flags |= FILTERD_FLAG_OUTLIER;
        }
    }
}
