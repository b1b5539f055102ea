#include <string.h>

#include "core/nn/kernels.h"

extern const nn_kernels nn_kernels_portable, nn_kernels_avx2, nn_kernels_avx512;

const nn_kernels *nn_kernels_for(cpu_level level)
{
#ifdef __x86_64__
    if (level == CPU_AVX512)
        return &nn_kernels_avx512;
    if (level == CPU_AVX2)
        return &nn_kernels_avx2;
#endif
    (void)level;
    return &nn_kernels_portable;
}

nn_right nn_pack(const float *matrix, size_t inner, size_t width, float *packed)
{
    for (size_t j = 0; j < width; j += NN_PANEL)
        for (size_t k = 0; k < inner; k++)
            memcpy(packed + j * inner + k * NN_PANEL, matrix + k * width + j,
                   NN_PANEL * sizeof(float));
    return (nn_right){packed, inner * NN_PANEL, NN_PANEL};
}
