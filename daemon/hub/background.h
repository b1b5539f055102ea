/* Threads for work on one stream that would hold up the loop. Several hubs may share them. */
#pragma once

#include <uv.h>

#include "core/engine/engine.h"

typedef struct background background;

/* Embedded in its owner, who sets the functions. */
typedef struct background_job {
    void (*work)(struct background_job *job); /* on one of the threads */
    /* Then on the loop, where it should end soon after the deadline, by the steady clock. */
    void (*done)(struct background_job *job, int64_t deadline);
    struct background_job *prev, *next;
} background_job;

/* Threads start when they are first needed. */
background *background_new(uv_loop_t *loop);

/* Finishes every job, and those that they lead to. Afterwards it takes no more. */
void background_close(background *self);
bool background_is_open(const background *self); /* false for NULL */

/* Once it is closed, and the loop has ended. */
void background_free(background *self);

/* An `urgent` job goes ahead of those that wait for a thread. */
void background_run(background *self, background_job *job, bool urgent);

/* Calls only `done`, in a later turn of the loop. */
void background_defer(background *self, background_job *job);

/* Blocks until a job's work is over, and calls its `done`. There must be one under way. */
void background_wait(background *self);

/* For `work`: this thread's engine of the model, which serves until the next call. */
filterd_engine *background_engine(const filterd_model *model);
