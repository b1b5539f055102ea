/* What serving asks of streams and engines beyond their installed headers. The library does not
 * export it. */
#pragma once

#include "core/engine/stream.h"
#include "core/model/pace.h"

typedef struct filterd_engine filterd_engine;

/* A stream with the same latest estimate, seq and time, which is never run or saved.
 * It is quick to make, however long the history. NULL if memory runs out. */
filterd_stream *filterd_stream_stand_in(const filterd_stream *stream);

/* About how much memory it has, which tells what it costs to copy, save, migrate or free. */
size_t filterd_stream_bytes(const filterd_stream *stream);

/* Nanoseconds since its start: the sum of its gaps, each cut to max_gap. */
int64_t filterd_stream_age(const filterd_stream *stream);

/* Whether its history has a tick with that time and those values, which may be unaligned. */
bool filterd_stream_has_tick(const filterd_stream *stream, int64_t t, const void *values);

/* A bit for each alarm that is on, even after a migration that left it no estimate. */
uint64_t filterd_stream_alarms(const filterd_stream *stream);

/* Turns one of the model's alarms between ticks, unless it is so already. */
void filterd_stream_turn_alarm(filterd_stream *stream, size_t alarm, bool on);

/* The alarms that the stream's latest estimate puts on under its present model, a bit for each.
 * After a migration they may differ from those that are on. It changes nothing. */
uint64_t filterd_engine_alarms(filterd_engine *engine, const filterd_stream *stream);

/* About how many nanoseconds a usual tick costs, as judged from the model's size. */
double filterd_model_tick_ns(const filterd_model *model);

/* From now on a tick that the pace has no time for is put off, and so are its stream's later ones,
 * until this is called again. With NULL, as at first, there is time for all. */
void filterd_engine_set_pace(filterd_engine *engine, filterd_pace *pace, void *context);
