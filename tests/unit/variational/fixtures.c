#include "tests/unit/variational/fixtures.h"

#include <math.h>

#include "core/variational/series.h"
#include "core/variational/start.h"

/* Not the identity, so that a slip in the change of units shows. */
static const variational_units units = {.gap = 1,
                                        .centre = {2, -1},
                                        .scale = {2, 0.5},
                                        .floor = {1e-4, 1e-4},
                                        .low = {-4, -12},
                                        .high = {4, 12}};

variational_model *fixture_rotation(void)
{
    variational_model *model =
        variational_model_new(&(variational_shape){2, 2, 8, VARIATIONAL_STRUCTURED}, &units);
    double c = 0.95 * cos(0.3), s = 0.95 * sin(0.3);
    const double drift[2][2] = {{c - 1, -s}, {s, c - 1}};
    const double emission[2][3] = {{3, 1, 0}, {-2, 0.5, 1}};
    for (size_t i = 0; i < 2; i++) {
        double *row = variational_row(model, VARIATIONAL_EMISSION, i), scale = units.scale[i];
        row[0] = (emission[i][0] - units.centre[i]) / scale;
        for (size_t j = 0; j < 2; j++) {
            variational_row(model, VARIATIONAL_DRIFT, i)[1 + j] = drift[i][j];
            row[1 + j] = emission[i][1 + j] / scale;
        }
        model->weights[model->lq + i] = 0.5 * log(0.09 - VARIATIONAL_Q_FLOOR);
        model->weights[model->lr + i] = 0.5 * log(0.25 / (scale * scale) - units.floor[i]);
    }
    return model;
}

variational_recording fixture_rotation_ticks(size_t count, double missing, uint64_t seed)
{
    variational_recording recording = {.channels = 2};
    rng random = rng_new(seed, 0);
    double c = 0.95 * cos(0.3), s = 0.95 * sin(0.3);
    double a = rng_normal(&random), b = rng_normal(&random);
    for (size_t t = 0; t < count; t++) {
        double y[2] = {3 + a, -2 + 0.5 * a + b};
        for (size_t k = 0; k < 2; k++)
            y[k] += rng_uniform(&random) < missing ? NAN : 0.5 * rng_normal(&random);
        variational_recording_add(&recording, t ? 1 : INFINITY, y);
        double turned = c * a - s * b + 0.3 * rng_normal(&random);
        b = s * a + c * b + 0.3 * rng_normal(&random);
        a = turned;
    }
    return recording;
}

variational_model *fixture_random_model(size_t states, size_t hidden,
                                        variational_posterior posterior)
{
    variational_model *model =
        variational_model_new(&(variational_shape){states, 2, hidden, posterior}, &units);
    variational_recording recording = fixture_rotation_ticks(100, 0, 1);
    variational_recording series = variational_series(&recording, &units, 1);
    rng random = rng_new(2, 0);
    variational_start(model, &series, (const double[]){0.2, 1}, &random);
    for (size_t w = 0; w < model->count; w++)
        model->weights[w] += 0.04 * rng_normal(&random);
    variational_recording_free(&series);
    variational_recording_free(&recording);
    return model;
}
