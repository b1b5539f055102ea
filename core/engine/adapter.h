/* `adapt`: each stream learns parameters by recursive maximum likelihood while it is served.
 *
 * A stream keeps the slope of its law in each parameter. A shadow starts from the law moved along
 * that slope, and takes the tick with the parameter nudged. Its loglik less the stream's gives the
 * gradient for a step of scoring (scoring.h), and its law the next slope. */
#pragma once

#include "core/base/cpu.h"
#include "core/engine/shadows.h"

/* The most shadows of one block, but for a single tick's. */
#define ADAPTER_MOST_SHADOWS 256

/* A block's streams learn side by side in SIMD lanes, with the same bits at any width. These are
 * its three stages: before the reference's update, after it, and after its commit. Only the last
 * writes to streams. */
typedef struct adapter {
    void (*begin)(struct adapter *self, const filter_block *block);
    void (*probe)(struct adapter *self, const filter_block *block);
    void (*learn)(struct adapter *self, const filter_block *block);
} adapter;

/* For blocks of up to `capacity` ticks. It borrows the runner. */
typedef adapter *(*adapter_maker)(const filterd_model *model, size_t capacity,
                                  shadow_runner *runner, arena *pool);

/* Each is adapter.c, compiled for one instruction set. A lone tick is one long chain of steps,
 * which is quicker in a single lane. */
CPU_DECLARE(adapter_maker, adapter_new);
extern const adapter_maker adapter_new_single;
