#include <string.h>

#include "core/filterformer/guide.h"

#define STATE_COLUMNS (sizeof(ff_guide_state) / sizeof(double))
#define COEFFICIENT_COLUMNS 5
#define MOST_ENTRIES 1e9 /* more than any system has */

void ff_guide_export(const ff_guide *guide, tensors *set)
{
    tensors_add(set, "guide.kind", TENSOR_F64, 1, (size_t[]){2},
                (double[]){guide->gets_lost, guide->alone});
    tensors_add(set, "guide.states", TENSOR_F64, 2, (size_t[]){guide->states, STATE_COLUMNS},
                guide->of_state);
    tensors_add(set, "guide.innovations", TENSOR_F64, 1, &guide->channels, guide->innovation);
    double *row = tensors_add(set, "guide.coefficients", TENSOR_F64, 2,
                              (size_t[]){guide->coefficient_count, COEFFICIENT_COLUMNS}, NULL);
    for (size_t i = 0; i < guide->coefficient_count; i++) {
        const ff_coefficient *c = &guide->coefficients[i];
        row =
            mempcpy(row, (double[]){(double)c->at, c->centre, c->spread, c->logarithmic, c->frozen},
                    COEFFICIENT_COLUMNS * sizeof *row);
    }
}

static bool import_coefficients(ff_guide *guide, const tensors *set, filterd_error *error)
{
    const tensor *found = tensors_find(set, "guide.coefficients");
    size_t count =
        found && found->rank && found->shape[0] <= FF_MAX_COEFFICIENTS ? found->shape[0] : 0;
    const double *row = tensors_require(set, "guide.coefficients", TENSOR_F64, 2,
                                        (size_t[]){count, COEFFICIENT_COLUMNS}, error);
    for (size_t i = 0; row && i < count; i++, row += COEFFICIENT_COLUMNS) {
        if (row[0] < 0 || row[0] > MOST_ENTRIES || row[2] <= 0)
            return filterd_fail(error, 0,
                                "row %zu of the tensor `guide.coefficients` is out of range", i);
        guide->coefficients[guide->coefficient_count++] =
            (ff_coefficient){(size_t)row[0], row[1], row[2], row[3] != 0, row[4] != 0};
    }
    return row != NULL;
}

ff_guide *ff_guide_import(const tensors *set, const filterd_model *model, arena *pool,
                          bool *foreign, filterd_error *error)
{
    *foreign = !filterd_model_describe(model)->has_reference;
    if (*foreign)
        return NULL;
    ff_guide *guide = ff_guide_new(model, pool);
    const double *kind = tensors_require(set, "guide.kind", TENSOR_F64, 1, (size_t[]){2}, error);
    const double *states = tensors_require(set, "guide.states", TENSOR_F64, 2,
                                           (size_t[]){guide->states, STATE_COLUMNS}, error);
    const double *innovations =
        tensors_require(set, "guide.innovations", TENSOR_F64, 1, &guide->channels, error);
    if (!kind || !states || !innovations || !import_coefficients(guide, set, error))
        return NULL;
    guide->gets_lost = kind[0] != 0;
    guide->alone = kind[1] != 0;
    memcpy(guide->of_state, states, guide->states * sizeof *guide->of_state);
    memcpy(guide->innovation, innovations, guide->channels * sizeof(double));
    *foreign = !ff_guide_plan(guide);
    if (*foreign)
        ff_guide_free(guide);
    return *foreign ? NULL : guide;
}
