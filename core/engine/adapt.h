/* `adapt`: each stream learns parameters by recursive maximum likelihood while it is served.
 *
 * A stream keeps the slope of its law in each parameter. A shadow starts from the law moved along
 * that slope, and takes the tick with the parameter nudged. Its loglik less the stream's gives the
 * gradient for a step of scoring (scoring.h), and its law the next slope. */
#pragma once

#include "core/engine/state.h"

typedef struct adapter adapter;

/* Lowers *capacity, of the engine's blocks, to what the shadows have room for. */
adapter *adapter_new(const filterd_model *model, size_t *capacity, arena *pool);
void adapter_free(adapter *self);

/* The three stages of a block: before the reference's update, after it, and after its commit. Only
 * the last writes to streams. */
void adapter_begin(adapter *self, const filter_block *block);
void adapter_probe(adapter *self, const filter_block *block);
void adapter_learn(adapter *self, const filter_block *block);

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
