#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "core/nn/kernels.h"

const char *const nn_activation_names[] = {"swish", "relu", "hardswish"};

nn_right nn_pack(const float *matrix, size_t inner, size_t width, float *packed)
{
    for (size_t j = 0; j < width; j += NN_PANEL)
        for (size_t k = 0; k < inner; k++)
            memcpy(packed + j * inner + k * NN_PANEL, matrix + k * width + j,
                   NN_PANEL * sizeof(float));
    return (nn_right){packed, inner * NN_PANEL, NN_PANEL};
}

nn_rounded nn_round(const float *matrix, size_t inner, size_t width, float *packed)
{
    double unit = FLT_MIN;
    for (size_t j = 0; j < width; j++) {
        double square = 0;
        for (const float *at = matrix + j; at < matrix + inner * width; at += width) {
            square += (double)*at * *at;
            unit = fmax(unit, fabs((double)*at) / NN_ROW_LENGTH);
        }
        unit = fmax(unit, sqrt(square) / (2 * NN_ROW_LENGTH));
    }
    size_t pairs = nn_pairs(inner);
    for (size_t j = 0; j < width; j++)
        for (size_t k = 0; k < pairs; k++) {
            double high = k + pairs < inner ? matrix[(k + pairs) * width + j] : 0;
            uint32_t pair = ((uint32_t)lrint(matrix[k * width + j] / unit) & 0xffff) |
                            (uint32_t)lrint(high / unit) << 16;
            memcpy(packed + (j / NN_PANEL * pairs + k) * NN_PANEL + j % NN_PANEL, &pair,
                   sizeof pair);
        }
    return (nn_rounded){inner, width, {packed, pairs * NN_PANEL, NN_PANEL}, (float)unit};
}
