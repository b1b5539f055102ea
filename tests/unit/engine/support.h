/* Models from text and seeded ticks for them. */
#pragma once

#include "core/engine/engine.h"

#define SUPPORT_MAX_VALUES 8

typedef struct {
    int64_t t;
    double values[SUPPORT_MAX_VALUES];
} support_row;

/* Models that between them use every block, feature and kind of prior; NULL ends the list. */
extern const char *const support_models[];

/* Fails the test if the text is not a model. */
filterd_model *support_model(const char *yaml);

/* Simulated, with irregular and zero gaps, and some channels missing. The caller frees it. */
support_row *support_ticks(const filterd_model *model, size_t count, uint64_t seed);

/* Runs one tick, at a time in seconds. */
const filterd_estimate *support_tick(filterd_engine *engine, filterd_stream *stream, double seconds,
                                     const double *values);

void support_assert_same_state(const filterd_stream *a, const filterd_stream *b);

/* Equal within a tolerance relative to 1 + |b|; nil equals nil. */
void support_assert_close(size_t count, const double *a, const double *b, double tolerance);
