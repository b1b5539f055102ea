#include "core/base/tensors.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"

tensors *tensors_new(void)
{
    tensors *set = memory_new(1, sizeof *set);
    set->pool = arena_new();
    return set;
}

void tensors_free(tensors *set)
{
    if (set)
        arena_free(set->pool);
    free(set);
}

size_t tensor_length(const tensor *array)
{
    size_t length = 1;
    for (size_t i = 0; i < array->rank; i++)
        length *= array->shape[i];
    return length;
}

size_t tensor_bytes(const tensor *array)
{
    return tensor_length(array) * (array->type == TENSOR_F32 ? sizeof(float) : sizeof(double));
}

void *tensors_add(tensors *set, const char *name, tensor_type type, size_t rank,
                  const size_t *shape, const void *data)
{
    assert(set->count < TENSORS_MAX && rank <= TENSOR_MAX_RANK);
    tensor *array = &set->items[set->count++];
    *array = (tensor){.name = arena_strdup(set->pool, name), .type = type, .rank = rank};
    for (size_t i = 0; i < rank; i++)
        array->shape[i] = shape[i];
    array->data = arena_alloc(set->pool, tensor_bytes(array), 1);
    if (data)
        memcpy(array->data, data, tensor_bytes(array));
    return array->data;
}

void tensors_add_note(tensors *set, const char *key, const char *value)
{
    assert(set->note_count < TENSORS_MAX);
    set->notes[set->note_count++] =
        (tensor_note){arena_strdup(set->pool, key), arena_strdup(set->pool, value)};
}

const tensor *tensors_find(const tensors *set, const char *name)
{
    for (size_t i = 0; i < set->count; i++)
        if (strcmp(set->items[i].name, name) == 0)
            return &set->items[i];
    return NULL;
}

const char *tensors_note(const tensors *set, const char *key)
{
    for (size_t i = 0; i < set->note_count; i++)
        if (strcmp(set->notes[i].key, key) == 0)
            return set->notes[i].value;
    return NULL;
}

static bool all_finite(const tensor *array)
{
    size_t length = tensor_length(array);
    for (size_t i = 0; i < length; i++)
        if (array->type == TENSOR_F32 ? !isfinite(((const float *)array->data)[i])
                                      : !isfinite(((const double *)array->data)[i]))
            return false;
    return true;
}

const void *tensors_require(const tensors *set, const char *name, tensor_type type, size_t rank,
                            const size_t *shape, filterd_error *error)
{
    const tensor *array = tensors_find(set, name);
    if (!array)
        filterd_error_set(error, 0, "the tensor `%s` is missing", name);
    else if (array->type != type)
        filterd_error_set(error, 0, "the tensor `%s` must be %s", name,
                          type == TENSOR_F32 ? "F32" : "F64");
    else if (array->rank != rank ||
             (rank && memcmp(array->shape, shape, rank * sizeof *shape) != 0))
        filterd_error_set(error, 0, "the shape of the tensor `%s` does not fit the others", name);
    else if (!all_finite(array))
        filterd_error_set(error, 0, "the tensor `%s` holds a number that is not finite", name);
    else
        return array->data;
    return NULL;
}
