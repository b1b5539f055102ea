/* What the fuzz targets share. Each file here but fuzz.c and replay_main.c is one target. */
#pragma once

#include <stdlib.h>

#include "core/engine/engine.h"
#include "proto/model/load.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A broken promise is a finding, like a crash. */
#define fuzz_require(condition) ((condition) ? (void)0 : abort())

#define FUZZ_MODELS 4

/* Models that between them use most of the engine. Their hashes are 000000000000 and so on. */
const filterd_model *fuzz_model(size_t index);

/* Runs made-up ticks, some late and some with missing values, from the stream's own time on. */
void fuzz_ticks(filterd_engine *engine, filterd_stream *stream, size_t count);

/* Ticks, forecasts, smooths and saves the stream, and returns what it saved. */
filterd_bytes fuzz_exercise(filterd_stream *stream);
