#include "core/model/tasks.h"

#define LANES LANES_NATIVE
#include "core/model/apply.h"

static void run(const program_task *tasks, size_t task_count, size_t count)
{
    for (const program_task *t = tasks; t < tasks + task_count; t++)
        program_apply(&t->step, (lane *)t->to, (const lane *)t->from[0], (const lane *)t->from[1],
                      (const lane *)t->from[2], count);
}

const task_kernel CPU_VARIANT(task_kernel) = {run};
