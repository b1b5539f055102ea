#include "core/filterformer/train/rounding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/filterformer/rounded.h"
#include "core/filterformer/train/loss.h"

#define SAMPLE 1024

/* Of a deviation, on average. It adds under 1% to the least errors that training reaches. */
#define NEGLIGIBLE 1e-3

float *rounding_sample(const ff_network *net, const examples *set)
{
    float *rows = memory_new(SAMPLE * net->stride, sizeof(float));
    for (size_t i = 0; i < SAMPLE; i++)
        memcpy(rows + i * net->stride, example_at(set, i * set->count / SAMPLE),
               set->target_at * sizeof(float));
    return rows;
}

static ff_pass *run(const ff_network *net, float *rows)
{
    ff_pass *pass = ff_pass_new(net, SAMPLE, false);
    ff_forward(net, pass, rows, SAMPLE);
    return pass;
}

static double largest_change(const ff_network *net, const ff_pass *exact, const ff_pass *rounded)
{
    double shares[FILTERD_MAX_STATES] = {0}, largest = 0;
    for (size_t i = 0; i < SAMPLE; i++) {
        double mean[2][FILTERD_MAX_STATES];
        const float *cov[] = {ff_gaussian(net, exact, i, mean[0]),
                              ff_gaussian(net, rounded, i, mean[1])};
        for (size_t s = 0; s < net->shape.states; s++) {
            double deviation = sqrtf(cov[0][lower_index(s, s)]);
            shares[s] +=
                hypot(mean[1][s] - mean[0][s], sqrtf(cov[1][lower_index(s, s)]) - deviation) /
                (deviation * SAMPLE);
        }
    }
    for (size_t s = 0; s < net->shape.states; s++)
        largest = isnan(shares[s]) ? INFINITY : fmax(largest, shares[s]);
    return largest;
}

double rounding_try(ff_network *net, float *sample)
{
    ff_pass *exact = run(net, sample); /* which also writes the rows' encoding */
    size_t inputs = net->layers[FF_MLP].in;
    float *centre = memory_new(inputs, sizeof(float));
    for (size_t k = 0; k < inputs; k++) {
        double sum = 0;
        for (size_t i = 0; i < SAMPLE; i++)
            sum += sample[i * net->stride + net->inputs_at + k];
        centre[k] = (float)(sum / SAMPLE);
    }
    net->rounded = ff_rounded_new(net, centre);
    ff_pass *rounded = run(net, sample);
    double change = largest_change(net, exact, rounded);
    if (change > NEGLIGIBLE) {
        ff_rounded_free(net->rounded);
        net->rounded = NULL;
    }
    ff_pass_free(exact);
    ff_pass_free(rounded);
    free(centre);
    return change;
}
