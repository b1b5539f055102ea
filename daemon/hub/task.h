/* Work on one stream other than a tick: a change, or a copy. It takes its turn among the stream's
 * ticks, and leaves the loop if the stream is large. */
#pragma once

#include "daemon/hub/model.h"

struct hub;

/* The first member of a struct that may be copied. Each function is optional. */
typedef struct hub_task {
    size_t size; /* of that struct */
    void (*begin)(struct hub_task *task, hub_stream *stream);
    /* On any thread, and so it may touch nothing but the task and this stream, which is the real
     * one. It gets an engine of the stream's model if the task `runs_ticks`, and is then called
     * again, elsewhere, should it fail. */
    bool (*work)(struct hub_task *task, named_stream *stream, filterd_engine *engine);
    void (*end)(struct hub_task *task, hub_stream *stream, bool worked);
    bool runs_ticks;
    bool only_reads; /* so it may go ahead of parked ticks, and of changes that wait for those */
    const filterd_model *version; /* that it switches the stream to; or NULL */
} hub_task;

/* Whether a task with `work` would wait, rather than end at once. */
bool hub_task_would_wait(const struct hub *self, const hub_stream *stream);

/* Whether it has yet to finish a switch, or an undo. Its stand-in then shows what is outdated. */
bool hub_stream_is_changing(const hub_stream *stream);

/* The stream must have no tick in the batch. True if the task has ended; otherwise a copy of it
 * ends in a later turn. A task that another gives to the same stream runs next. */
bool hub_run_task(struct hub *self, hub_stream *stream, hub_task *task);
