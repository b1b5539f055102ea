/* The trainer's derivatives against finite differences, and its optimisers on known minima. */
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/filterformer/train/backward.h"
#include "core/filterformer/train/loss.h"
#include "core/learn/adam.h"
#include "core/learn/soap.h"
#include "core/linalg/gaussian.h"
#include "tests/unit/harness.h"

#define ROWS 5
#define STATES 3
#define LOWER 6

static const float target[] = {0.3F, -1, 0.5F, 1.5F, 0.2F, 0.7F, -0.3F, 0.1F, 1.1F};
static const float labels[] = {0.3F, NAN, -0.8F};

/* Rows take turns at a reference's Gaussian, whole labels and labels with a hole. */
static double total_loss(ff_network *net, ff_pass *pass, ff_backward *back, float *rows)
{
    double total = 0, mean[STATES], by_mean[STATES], by_cov[LOWER], work[LOSS_LABELS_WORK(STATES)];
    ff_network_refresh(net);
    ff_forward(net, pass, rows, ROWS);
    for (size_t i = 0; i < ROWS; i++) {
        const float *cov = ff_gaussian(net, pass, i, mean);
        total += i % 3 ? loss_labels(STATES, mean, cov, i % 3 == 1 ? target : labels, by_mean,
                                     by_cov, work)
                       : loss_distance(STATES, mean, cov, target, by_mean, by_cov);
        ff_backward_seed(back, rows, i, by_mean, by_cov);
    }
    return total;
}

/* Along a random direction in one layer, since float32 is too coarse for single entries. */
static void check_layer(ff_network *net, ff_pass *pass, ff_backward *back, float *rows,
                        const float *gradient, size_t index)
{
    const ff_layer *layer = &net->layers[index];
    size_t count = (layer->in + layer->biased) * layer->width;
    float *weights = ff_network_layer(net, index), *saved = memory_new(count, sizeof(float));
    memcpy(saved, weights, count * sizeof(float));
    const double step = 1e-3;
    double measured = 0, derived = 0, square = 0;
    for (int side = -1; side <= 1; side += 2) {
        rng random = rng_new(index, 0);
        for (size_t j = 0; j < count; j++) {
            double direction = j % layer->width < layer->out ? rng_normal(&random) : 0;
            weights[j] = (float)(saved[j] + side * step * direction);
            derived += direction * gradient[layer->offset + j] / 2;
            square += pow(gradient[layer->offset + j], 2) / 2;
        }
        measured += side * total_loss(net, pass, back, rows) / (2 * step);
    }
    memcpy(weights, saved, count * sizeof(float));
    free(saved);
    ck_assert_msg(square > 1e-3 && fabs(measured - derived) < 0.01 * sqrt(square) + 1e-3,
                  "layer %zu: %g by differences, %g derived, norm %g", index, measured, derived,
                  sqrt(square));
}

static void check_network(nn_activation activation, size_t gated)
{
    ff_shape shape = {.signals = 2,
                      .times = 7,
                      .references = 3,
                      .scores = 5,
                      .encoding = 6,
                      .inputs = 9,
                      .linear = 6,
                      .gated = gated,
                      .hidden = {2, {20, 11}},
                      .atoms = 7,
                      .states = STATES,
                      .activation = activation};
    ff_network *net = ff_network_new(&shape);
    rng random = rng_new(1, 0);
    for (const ff_layer *l = net->layers; l < net->layers + net->layer_count; l++)
        for (size_t j = 0; j < (l->in + l->biased) * l->width; j++)
            if (j % l->width < l->out)
                net->parameters[l->offset + j] = (float)(rng_normal(&random) / sqrt((double)l->in));
    float *rows = memory_new(ROWS * net->stride, sizeof(float));
    for (size_t j = 0; j < ROWS * net->stride; j++)
        rows[j] = (float)rng_normal(&random);
    float *gradient = memory_new(net->parameter_count, sizeof(float));
    ff_pass *pass = ff_pass_new(net, ROWS, true);
    ff_backward *back = ff_backward_new(net, ROWS);

    total_loss(net, pass, back, rows);
    ff_backward_run(back, pass, rows, ROWS, gradient);
    for (size_t index = 0; index < net->layer_count; index++)
        if (index != FF_SKIP)
            check_layer(net, pass, back, rows, gradient, index);
    ff_backward_free(back);
    ff_pass_free(pass);
    ff_network_free(net);
    free(gradient);
    free(rows);
}

START_TEST(the_backward_pass_matches_finite_differences)
{
    check_network(NN_SWISH, 5);
    check_network(NN_HARDSWISH, 6);
}
END_TEST

/* Two states, so a network of four: the labels, and then the guide's factor. */
START_TEST(the_loss_beside_a_lost_guide_matches_finite_differences)
{
    const float wanted[] = {0.7F, -1.2F, 0.5F, -0.3F, 1.4F};
    float cov[] = {1.5F, 0.25F, 1, -0.25F, 0.125F, 0.75F, 0.25F, 0, -0.125F, 0.5F};
    double mean[] = {0.1, -0.4, 0.3, 0.2}, by_mean[4], by_cov[10], unused[14],
           work[LOSS_LOST_WORK(2)];
    loss_lost(2, mean, cov, wanted, by_mean, by_cov, work);
    const float step = 0x1p-8F;
    for (size_t i = 0; i < 14; i++) {
        double measured = 0;
        for (int side = -1; side <= 1; side += 2) {
            double moved_mean[4];
            float moved_cov[10];
            for (size_t j = 0; j < 14; j++)
                if (j < 4)
                    moved_mean[j] = mean[j] + (j == i) * side * (double)step;
                else
                    moved_cov[j - 4] = cov[j - 4] + (float)((j == i) * side) * step;
            measured += side *
                        loss_lost(2, moved_mean, moved_cov, wanted, unused, unused + 4, work) /
                        (2 * step);
        }
        ck_assert_double_eq_tol(measured, i < 4 ? by_mean[i] : by_cov[i - 4], 1e-4);
    }
}
END_TEST

START_TEST(the_loss_is_w2_squared_near_a_diagonal_target)
{
    const float wanted[] = {1, 2, 0.5F, 0, 3}, lower[] = {0.51F, 0.03F, 2.98F};
    double mean[] = {1.004, 1.997}, by_mean[2], by_cov[3], work[GAUSSIAN_W2_WORK(2)];
    double w2 = gaussian_w2(2, mean, (double[]){0.51, 0.03, 0.03, 2.98}, (double[]){1, 2},
                            (double[]){0.5, 0, 0, 3}, work);
    ck_assert_double_eq_tol(loss_distance(2, mean, lower, wanted, by_mean, by_cov) / (w2 * w2), 1,
                            0.01);
}
END_TEST

/* |H (W - 1)|^2 / 2, with H'H a matrix whose eigenvalues are a thousandfold apart. */
static double valley_gradient(size_t rows, size_t columns, const float *weights, float *gradient)
{
    double worst = 0;
    for (size_t j = 0; j < columns; j++)
        for (size_t i = 0; i < rows; i++) {
            double sum = 0, off = weights[i * NN_PANEL + j] - sin((double)(i + 3 * j));
            for (size_t k = 0; k < rows; k++)
                sum += weights[k * NN_PANEL + j] - sin((double)(k + 3 * j));
            gradient[i * NN_PANEL + j] = (float)(sum + 0.008 * off);
            worst = fmax(worst, fabs(off));
        }
    return worst;
}

START_TEST(soap_crosses_a_narrow_valley)
{
    float weights[8 * NN_PANEL] = {0}, gradient[8 * NN_PANEL] = {0};
    adam_settings schedule = {.steps = 400};
    soap *optimiser = soap_new(8, 5);
    for (size_t step = 0; step < schedule.steps; step++) {
        valley_gradient(8, 5, weights, gradient);
        soap_step(optimiser, weights, gradient, 0.1 * adam_schedule(&schedule, step));
    }
    ck_assert_double_lt(valley_gradient(8, 5, weights, gradient), 0.01);
    ck_assert(weights[5] == 0);
    soap_free(optimiser);
}
END_TEST

START_TEST(adam_descends_and_passes_over_a_broken_gradient)
{
    adam *optimiser = adam_new(2, &(adam_settings){0.1, 0.9, 0.99, 1, 10, 500});
    double x[] = {3, -2};
    ck_assert(!adam_step(optimiser, x, (double[]){NAN, 1}));
    ck_assert(x[0] == 3 && x[1] == -2);
    for (size_t step = 1; step < 500; step++)
        adam_step(optimiser, x, (double[]){x[0] - 1, 100 * (x[1] + 1)});
    ck_assert_double_lt(hypot(x[0] - 1, x[1] + 1), 1e-3);
    adam_free(optimiser);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gradients");
    TEST_CASE(suite, "gradients", the_backward_pass_matches_finite_differences,
              the_loss_beside_a_lost_guide_matches_finite_differences,
              the_loss_is_w2_squared_near_a_diagonal_target, soap_crosses_a_narrow_valley,
              adam_descends_and_passes_over_a_broken_gradient);
    return suite;
}
