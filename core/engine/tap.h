/* Lets a trainer see exactly what a learned engine would be given. */
#pragma once

#include "core/engine/engine.h"
#include "core/model/learned.h"

/* index is the tick's place in its batch. Of the estimate, the reference's part is complete. */
typedef void engine_tap(void *context, size_t index, const learned_view *view,
                        const filterd_estimate *estimate);

/* The tap is called, in each stream's order, for every accepted tick that is neither waiting nor
 * late. A model with no engine at all runs too: it only follows the path. */
void engine_set_tap(filterd_engine *engine, engine_tap *tap, void *context);

/* While it holds them, parameters that `adapt` keep their values in all of the engine's streams. */
void engine_hold_params(filterd_engine *engine, bool hold);

/* Like filterd_engine_run, for ticks that were accepted once, perhaps by another release. One that
 * is refused now runs again without its values, so that the ticks after it keep their seq. */
const filterd_estimate *filterd_engine_rerun(filterd_engine *engine, filterd_tick *ticks,
                                             size_t count);
