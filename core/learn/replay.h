/* Runs ticks held in memory through the engine, as a new stream. */
#pragma once

#include "core/engine/tap.h"
#include "core/fit/series.h"

/* Each may be NULL. The index is the tick's place in the series. */
typedef struct {
    engine_tap *tap;
    void (*result)(void *context, size_t index, const filterd_estimate *estimate);
    void *context;
} replay_listener;

/* The engine must be the model's. Aborts if there is no memory for one stream. */
void learn_replay(filterd_engine *engine, const filterd_model *model, const filterd_series *series,
                  const replay_listener *listener);
