/* What it takes to put a stream back to an earlier state. */
#pragma once

#include "core/engine/stream.h"

/* The same stream, bit for bit, but that its history may be cut to the latest so many ticks. NULL
 * if memory runs out. */
filterd_stream *filterd_stream_copy(const filterd_stream *stream, size_t ticks);

/* For a stream that takes another's place. */
void filterd_stream_set_seq(filterd_stream *stream, uint64_t seq);

/* Dates its newest tick back to t, and all before it by as much. The estimate stays, and the
 * history goes. It must have had a tick since any reset. */
void filterd_stream_rewind(filterd_stream *stream, int64_t t);
