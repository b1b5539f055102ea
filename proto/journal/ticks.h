/* The ticks that a daemon accepted, for another model to run over. Its fields are found by name
 * among those of the models that took them. Ticks dated ahead are left out or dated back, as
 * the daemon later did.
 * It writes nothing, and ends where the journal did when it was opened. */
#pragma once

#include "proto/text/tick_source.h"

typedef struct {
    const char *dir;
    /* The streams to take. If NULL, those of the model called `model`; if there is none, those of
     * the only model that has the wanted fields. */
    const char *pattern, *model;
    uint64_t from; /* a cursor, or 0 */
} journal_selection;

/* Of the options it reads `map` and `log`. A row's key is its stream's, or the stream's whole name
 * if the streams are of several models. It borrows all but the model's name. */
tick_source *journal_ticks_open(const journal_selection *selection,
                                const filterd_recording_options *options,
                                const filterd_wanted *wanted, filterd_error *error);
