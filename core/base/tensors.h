/* Named arrays and notes: what a weights file holds, apart from how it is stored. */
#pragma once

#include <stddef.h>

#include "core/base/arena.h"
#include "core/base/error.h"

#define TENSOR_MAX_RANK 4
#define TENSORS_MAX 128 /* arrays in a set, and notes */

typedef enum {
    TENSOR_F32,
    TENSOR_F64
} tensor_type;

typedef struct {
    const char *name;
    tensor_type type;
    size_t rank, shape[TENSOR_MAX_RANK];
    void *data; /* row-major */
} tensor;

typedef struct {
    const char *key, *value;
} tensor_note;

/* Owns its names, notes and data. */
typedef struct {
    size_t count, note_count;
    tensor items[TENSORS_MAX];
    tensor_note notes[TENSORS_MAX];
    arena *pool;
} tensors;

tensors *tensors_new(void);
void tensors_free(tensors *set);

/* Adds a copy of data, or zeros if that is NULL, and returns the copy. The set must have room. */
void *tensors_add(tensors *set, const char *name, tensor_type type, size_t rank,
                  const size_t *shape, const void *data);
void tensors_add_note(tensors *set, const char *key, const char *value);

/* NULL where there is none. */
const tensor *tensors_find(const tensors *set, const char *name);
const char *tensors_note(const tensors *set, const char *key);

/* The data of an array that has this type and shape and only finite numbers; else NULL. */
const void *tensors_require(const tensors *set, const char *name, tensor_type type, size_t rank,
                            const size_t *shape, filterd_error *error);

size_t tensor_length(const tensor *array); /* in numbers */
size_t tensor_bytes(const tensor *array);
