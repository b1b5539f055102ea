/* What the daemon asks of an engine beyond engine.h. The library does not export it. */
#pragma once

#include "core/engine/engine.h"
#include "core/model/pace.h"

/* The alarms that the stream's latest estimate puts on under its present model, a bit for each.
 * After a migration they may differ from those that are on. It changes nothing. */
uint64_t filterd_engine_alarms(filterd_engine *engine, const filterd_stream *stream);

/* About how many nanoseconds a usual tick costs, as judged from the model's size. */
double filterd_model_tick_ns(const filterd_model *model);

/* From now on a tick that the pace has no time for is put off, and so are its stream's later ones,
 * until this is called again. With NULL, as at first, there is time for all. */
void filterd_engine_set_pace(filterd_engine *engine, filterd_pace *pace, void *context);
