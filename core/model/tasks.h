/* Runs linked steps over rows of points, in the widest vectors. Nothing is fused, so the bits are
 * the same on any processor. */
#pragma once

#include "core/base/cpu.h"
#include "core/model/program.h"

/* Rows are aligned to so many doubles, and hold a multiple of that. */
#define TASK_WIDTH 8

/* A step with rows of its own for its result and operands. */
typedef struct {
    program_step step;
    double *to;
    const double *from[3];
} program_task;

typedef struct {
    /* On the first `count` entries of their rows, and perhaps the rest of their last vector. */
    void (*run)(const program_task *tasks, size_t task_count, size_t count);
} task_kernel;

CPU_DECLARE(task_kernel, task_kernel);
