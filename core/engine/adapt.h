/* What a stream has learned with `adapt`, outside its ticks. adapter.h does the learning. */
#pragma once

#include "core/engine/state.h"

/* Whether the stream's parameters differ from the last that are known to work. */
bool adapt_has_moved(const filterd_stream *stream);

/* Gives it those, and back the ones that it had. */
void adapt_step_back(filterd_stream *stream, double *undo);
void adapt_restore(filterd_stream *stream, const double *undo);

/* Takes the stream's present values as its start, with nothing learned. */
void adapt_start(filterd_stream *stream);

/* Gives the parameters their starting values again. */
void adapt_forget(filterd_stream *stream);

/* Carries what was learned to a stream of another model, by the parameters' names. */
void adapt_carry(filterd_stream *to, const filterd_stream *from);
