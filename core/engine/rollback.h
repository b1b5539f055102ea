/* What it takes to put a stream back to an earlier state, and to bring it on from there. */
#pragma once

#include "core/engine/engine.h"

/* The same stream, bit for bit. NULL if memory runs out. */
filterd_stream *filterd_stream_copy(const filterd_stream *stream);

/* For a stream that takes another's place. */
void filterd_stream_set_seq(filterd_stream *stream, uint64_t seq);

/* Dates its newest tick back to t, and all before it by as much. The estimate stays, and the
 * history goes. It must have had a tick since any reset. */
void filterd_stream_rewind(filterd_stream *stream, int64_t t);

/* Like filterd_engine_run, for ticks that were accepted once, perhaps by another release. One that
 * is refused now runs again without its values, so that the ticks after it keep their seq. */
const filterd_estimate *filterd_engine_rerun(filterd_engine *engine, filterd_tick *ticks,
                                             size_t count);
