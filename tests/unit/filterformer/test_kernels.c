/* Every set of kernels that can run here, against plain loops in double. */
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/learn/quantile.h"
#include "core/nn/kernels.h"
#include "tests/unit/harness.h"

#define SETS 4
#define ROWS 37
#define WIDTH 112
#define CELLS ((size_t)ROWS * WIDTH)

extern const nn_kernels nn_kernels_sixteen_wide;

static const nn_kernels *kernels(size_t set)
{
    return set <= cpu_best() ? nn_kernels_for((cpu_level)set) : &nn_kernels_sixteen_wide;
}

static float *noise(size_t count, double size, uint64_t seed)
{
    rng random = rng_new(seed, 0);
    float *x = memory_new(count, sizeof *x);
    for (size_t i = 0; i < count; i++)
        x[i] = (float)(size * rng_normal(&random));
    return x;
}

static bool same_bits(const void *a, const void *b, size_t floats)
{
    return memcmp(a, b, floats * sizeof(float)) == 0;
}

START_TEST(products_are_right_and_alike_in_any_batch)
{
    const size_t inner = 29;
    float *left = noise(ROWS * inner, 1, 1), *right = noise(inner * WIDTH, 1, 2);
    float *bias = noise(WIDTH, 1, 3), packed[CELLS], whole[CELLS], part[CELLS];
    nn_right panels = nn_pack(right, inner, WIDTH, packed);
    for (size_t set = 0; set < SETS; set++) {
        kernels(set)->product(ROWS, inner, WIDTH, nn_rows(left, inner), nn_plain(right, WIDTH),
                              bias, whole, WIDTH);
        double worst = 0;
        for (size_t i = 0; i < CELLS; i++) {
            double sum = bias[i % WIDTH];
            for (size_t k = 0; k < inner; k++)
                sum += (double)left[i / WIDTH * inner + k] * right[k * WIDTH + i % WIDTH];
            worst = fmax(worst, fabs(sum - whole[i]));
        }
        ck_assert_double_lt(worst, 1e-5);
        for (size_t rows = 1; rows <= 17; rows++)
            for (size_t width = NN_PANEL; width <= WIDTH; width += NN_PANEL) {
                kernels(set)->product(rows, inner, width, nn_rows(left + 3 * inner, inner), panels,
                                      bias, part, WIDTH);
                bool same = true;
                for (size_t i = 0; i < rows; i++)
                    same &= same_bits(part + i * WIDTH, whole + (i + 3) * WIDTH, width);
                ck_assert_msg(same, "set %zu, %zu x %zu", set, rows, width);
            }
    }
    free(left);
    free(right);
    free(bias);
}
END_TEST

START_TEST(entrywise_maps_match_the_maths_library)
{
    float *in = noise(CELLS, 5, 4), *gain = noise(CELLS, 30, 5), x[CELLS], slope[CELLS];
    memcpy(in, (float[]){0, 1e9F, -1e9F, 100, -100}, 5 * sizeof *in);
    for (size_t set = 0; set < SETS; set++) {
        double swish = 0, derivative = 0, compress = 0;
        kernels(set)->swish(CELLS, memcpy(x, in, sizeof x), slope);
        for (size_t i = 0; i < CELLS; i++) {
            double gate = 1 / (1 + exp(-(double)in[i]));
            swish = fmax(swish, fabs(x[i] - in[i] * gate) / (1 + fabsf(in[i])));
            if (fabsf(in[i]) < 20)
                derivative = fmax(derivative, fabs(slope[i] - gate * (1 + in[i] * (1 - gate))));
        }
        kernels(set)->compress(CELLS, memcpy(x, in, sizeof x), gain);
        for (size_t i = 0; i < CELLS; i++) {
            double right =
                gain[i] > 0 ? copysign(log1p(fabs((double)gain[i] * in[i])), in[i]) : in[i];
            compress = fmax(compress, fabs(x[i] - right) / (1 + fabs(right)));
        }
        ck_assert_double_lt(swish, 5e-7);
        ck_assert_double_lt(derivative, 5e-6);
        ck_assert_double_lt(compress, 5e-7);
    }
    free(in);
    free(gain);
}
END_TEST

/* The textbook way: sort, and find the last entry that stays positive. */
static double simplex_cut(const float *row, size_t count)
{
    double sorted[WIDTH], sum = -1, cut = 0;
    for (size_t k = 0; k < count; k++)
        sorted[k] = row[k];
    learn_quantile(sorted, count, 0);
    for (size_t k = 1; k <= count; k++) {
        sum += sorted[count - k];
        cut = sorted[count - k] > sum / (double)k ? sum / (double)k : cut;
    }
    return cut;
}

static void check_rows(const nn_kernels *k, const float *in, size_t count)
{
    float soft[CELLS], hard[CELLS], alone[WIDTH];
    k->softmax(ROWS, count, memcpy(soft, in, sizeof soft), WIDTH);
    k->simplex(ROWS, count, memcpy(hard, in, sizeof hard), WIDTH);
    double worst = 0;
    bool same = true;
    for (size_t at = 0; at < CELLS; at += WIDTH) {
        double cut = simplex_cut(in + at, count), total = 0;
        for (size_t j = at; j < at + count; j++)
            total += exp(in[j] - cut);
        for (size_t j = at; j < at + count; j++)
            worst = fmax(worst, fabs(hard[j] - fmax(in[j] - cut, 0)) +
                                    fabs(soft[j] - exp(in[j] - cut) / total));
        k->simplex(1, count, memcpy(alone, in + at, sizeof alone), WIDTH);
        same &= same_bits(alone, hard + at, WIDTH);
        k->softmax(1, count, memcpy(alone, in + at, sizeof alone), WIDTH);
        same &= same_bits(alone, soft + at, WIDTH);
    }
    ck_assert_double_lt(worst, 2e-6);
    ck_assert(same);
}

START_TEST(softmax_and_projection_are_right_and_alike_in_any_batch)
{
    const double sizes[] = {0, 0.01, 0.3, 5, 1e9};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        float *in = noise(CELLS, sizes[i], i);
        for (size_t set = 0; set < SETS; set++)
            for (size_t count = 1; count < WIDTH; count += 31)
                check_rows(kernels(set), in, count);
        free(in);
    }
}
END_TEST

START_TEST(distances_and_ranges_see_every_entry)
{
    const size_t width = 32;
    for (size_t set = 0; set < SETS; set++)
        for (size_t j = 0; j < width; j++) {
            float path[64] = {0}, others[128] = {0}, out[2];
            path[j] = others[64 + j] = 3;
            path[width + j] = -4;
            kernels(set)->distances(2, 2, width, path, others, out);
            ck_assert(out[0] == 5 && out[1] == 4);
            ck_assert(kernels(set)->outside(width, path, others, others));
            ck_assert(kernels(set)->outside(width, path + width, others, others));
            ck_assert(!kernels(set)->outside(width, path, others, others + 64));
        }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("kernels");
    TEST_CASE(suite, "kernels", products_are_right_and_alike_in_any_batch,
              entrywise_maps_match_the_maths_library,
              softmax_and_projection_are_right_and_alike_in_any_batch,
              distances_and_ranges_see_every_entry);
    return suite;
}
