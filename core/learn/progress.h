/* How a trainer says where it is, since core neither prints nor reads a clock. */
#pragma once

#include <stddef.h>

typedef struct {
    /* Called often, on the trainer's calling thread; done == total ends a stage. The loss is NaN
     * where the stage has none. */
    void (*report)(void *context, const char *stage, size_t done, size_t total, double loss);
    void *context;
} learn_progress;

/* progress may be NULL. */
static inline void learn_report(const learn_progress *progress, const char *stage, size_t done,
                                size_t total, double loss)
{
    if (progress && progress->report)
        progress->report(progress->context, stage, done, total, loss);
}
