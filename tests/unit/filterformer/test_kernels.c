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
    return set <= cpu_best() ? CPU_SELECT(nn_kernels, (cpu_level)set) : &nn_kernels_sixteen_wide;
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

static double activated(nn_activation activation, double x)
{
    return activation == NN_SWISH  ? x / (1 + exp(-x))
           : activation == NN_RELU ? fmax(x, 0)
                                   : x * fmin(fmax(x + 3, 0), 6) / 6;
}

/* Of bias + map(left) right, over the lengths of the row and of the longest column. */
static double rounding_error(const float *left, size_t inner, const nn_map *map, const float *right,
                             const float *bias, const float *got)
{
    double x[WIDTH], length = 0, longest = 0, worst = 0;
    for (size_t k = 0; k < inner; k++) {
        x[k] = map->scale ? (double)left[k] * map->scale[k] + map->shift[k]
                          : activated(map->activation, left[k]);
        length = hypot(length, x[k]);
    }
    for (size_t j = 0; j < WIDTH; j++) {
        double sum = bias[j], column = 0;
        for (size_t k = 0; k < inner; k++) {
            sum += x[k] * right[k * WIDTH + j];
            column = hypot(column, right[k * WIDTH + j]);
        }
        worst = isnan(got[j]) ? INFINITY : fmax(worst, fabs(sum - got[j]));
        longest = fmax(longest, column);
    }
    return worst / (fmax(length, 1) * longest);
}

static void check_rounded(const nn_kernels *k, const float *left, size_t inner, const nn_map *map,
                          const float *right)
{
    float *bias = noise(WIDTH, 1, 3), packed[WIDTH * WIDTH / 2], whole[CELLS], part[CELLS];
    float rounded[CELLS], work[NN_PANEL * (WIDTH + NN_PANEL)] = {0};
    /* Each entry of either side is off by half a unit at most; and the swish by 3e-5. */
    double bound =
        sqrt((double)inner) * (1.0 / NN_ROW_LENGTH + (map->activation == NN_SWISH) * 3e-5);
    nn_rounded weights = nn_round(right, inner, WIDTH, packed);
    k->round_rows(ROWS, inner, left, WIDTH, map, work, rounded);
    k->rounded_product(ROWS, rounded, &weights, bias, whole);
    for (size_t at = 0; at < CELLS; at += WIDTH)
        ck_assert_double_lt(rounding_error(left + at, inner, map, right, bias, whole + at), bound);
    for (size_t rows = 1; rows <= 17; rows++) {
        k->round_rows(rows, inner, left + (size_t)3 * WIDTH, WIDTH, map, work, rounded);
        k->rounded_product(rows, rounded, &weights, bias, part);
        ck_assert_msg(same_bits(part, whole + (size_t)3 * WIDTH, rows * WIDTH), "%zu rows", rows);
    }
    free(bias);
}

START_TEST(rounded_products_are_close_and_alike_in_any_batch)
{
    const size_t inners[] = {1, 29, 80, WIDTH};
    for (const size_t *inner = inners; inner < inners + COUNT_OF(inners); inner++) {
        float *left = noise(CELLS, 4, 1), *right = noise(*inner * WIDTH, 1, 2);
        float *scale = noise(WIDTH, 1, 6), *shift = noise(WIDTH, 1, 7);
        for (size_t k = 0; k < WIDTH; k++) {
            left[k] = 0;
            left[WIDTH + k] = k ? 0 : 1e9F;
            /* The largest sum that there can be: a row along the longest column. */
            left[(size_t)2 * WIDTH + k] = 50;
            if (k < *inner)
                right[k * WIDTH] = 3;
            for (size_t i = 0; k >= *inner && i < ROWS; i++)
                left[i * WIDTH + k] = scale[k] = shift[k] = 0;
        }
        const nn_map maps[] = {{scale, shift, NN_RELU},
                               {.activation = NN_RELU},
                               {.activation = NN_SWISH},
                               {.activation = NN_HARDSWISH}};
        for (size_t set = 0; set < SETS; set++)
            for (size_t i = 0; i < COUNT_OF(maps); i++)
                check_rounded(kernels(set), left, *inner, &maps[i], right);
        free(left);
        free(right);
        free(scale);
        free(shift);
    }
}
END_TEST

START_TEST(dots_stop_at_their_length)
{
    float *a = noise(CELLS, 1, 8), *b = noise(CELLS, 1, 9), sums[CELLS];
    for (size_t set = 0; set < SETS; set++)
        for (size_t inner = 1; inner < 40; inner++) {
            kernels(set)->add_dots(ROWS, inner, a, WIDTH, b, 64, memcpy(sums, a, sizeof sums));
            double worst = 0;
            for (size_t i = 0; i < ROWS; i++) {
                double sum = a[i * WIDTH];
                for (size_t k = 0; k < inner; k++)
                    sum += (double)a[i * WIDTH + k] * b[i * 64 + k];
                worst = fmax(worst, fabs(sum - sums[i * WIDTH]));
            }
            ck_assert_double_lt(worst, 1e-5);
        }
    free(a);
    free(b);
}
END_TEST

static void check_activation(const nn_kernels *k, nn_activation activation, const float *in)
{
    const double h = 1e-7;
    float x[CELLS], slope[CELLS];
    double value = 0, derivative = 0;
    k->activate(activation, CELLS, memcpy(x, in, sizeof x), slope);
    for (size_t i = 0; i < CELLS; i++) {
        value = fmax(value, fabs(x[i] - activated(activation, in[i])) / (1 + fabsf(in[i])));
        double rise = activated(activation, in[i]) - activated(activation, in[i] - h);
        if (fabsf(in[i]) < 20)
            derivative = fmax(derivative, fabs(slope[i] - rise / h));
    }
    ck_assert_double_lt(value, 5e-7);
    ck_assert_double_lt(derivative, 5e-6);
}

START_TEST(entrywise_maps_match_the_maths_library)
{
    float *in = noise(CELLS, 5, 4), *gain = noise(WIDTH, 30, 5), x[CELLS];
    memcpy(in, (float[]){0, 1e9F, -1e9F, 100, -100}, 5 * sizeof *in);
    memset(gain + NN_PANEL, 0, NN_PANEL * sizeof *gain);
    for (size_t set = 0; set < SETS; set++) {
        for (nn_activation activation = 0; activation < NN_ACTIVATIONS; activation++)
            check_activation(kernels(set), activation, in);
        double compress = 0;
        kernels(set)->compress(ROWS, WIDTH, memcpy(x, in, sizeof x), WIDTH, gain);
        for (size_t i = 0; i < CELLS; i++) {
            double by = gain[i % WIDTH];
            double right = by > 0 ? copysign(log1p(fabs(by * in[i])), in[i]) : in[i];
            compress = fmax(compress, fabs(x[i] - right) / (1 + fabs(right)));
        }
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

/* One row has a path that is not 0, at one time. */
static void check_entry(const nn_kernels *k, size_t row, size_t j)
{
    const size_t width = 32;
    float paths[CELLS] = {0}, others[128] = {0}, out[CELLS];
    bool found[3][ROWS];
    paths[row * WIDTH + j] = others[64 + j] = 3;
    paths[row * WIDTH + width + j] = -4;
    k->outside(ROWS, width, paths, WIDTH, others, others, found[0]);
    k->outside(ROWS, width, paths + width, WIDTH, others, others, found[1]);
    k->outside(ROWS, width, paths, WIDTH, others, others + 64, found[2]);
    k->distances(ROWS, 2, 2, width, paths, others, out, WIDTH);
    k->distances(ROWS, 1, 1, width, paths + width, others, out + 2, WIDTH);
    bool right = true;
    for (size_t i = 0; i < ROWS; i++) {
        const float *wanted = i == row ? (float[]){5, 4, 4} : (float[]){0, 3, 0};
        right &= same_bits(out + i * WIDTH, wanted, 3) && found[0][i] == (i == row) &&
                 found[1][i] == (i == row) && !found[2][i];
    }
    ck_assert_msg(right, "row %zu, entry %zu", row, j);
}

START_TEST(distances_and_ranges_see_every_entry)
{
    for (size_t set = 0; set < SETS; set++)
        for (size_t row = 0; row < ROWS; row++)
            for (size_t j = 0; j < 32; j++)
                check_entry(kernels(set), row, j);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("kernels");
    TEST_CASE(suite, "kernels", products_are_right_and_alike_in_any_batch,
              rounded_products_are_close_and_alike_in_any_batch, dots_stop_at_their_length,
              entrywise_maps_match_the_maths_library,
              softmax_and_projection_are_right_and_alike_in_any_batch,
              distances_and_ranges_see_every_entry);
    return suite;
}
