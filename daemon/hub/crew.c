#include "daemon/hub/crew.h"

#include <stdlib.h>
#include <utlist.h>
#include <uv.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"

/* A chunk fills the widest vector of doubles. It is long enough for the lock to cost little, and
 * then as short as can be, so that threads end a batch together. */
#define SHORTEST_CHUNK 8
#define CHUNK_NS 50000

/* Waking a thread and waiting for it takes some tens of microseconds. A shorter batch stays on the
 * caller's thread, so that threads never add to a quiet feed's latency. */
#define WORTH_SHARING_NS 100000

typedef struct {
    crew *owner;
    uv_thread_t thread;
} member;

struct crew {
    member *members; /* the first is the caller */
    size_t size;
    size_t ticks, chunk; /* in the batch, and in one of its chunks */
    bool shared;         /* the workers take part in it */

    uv_mutex_t lock;    /* over what follows, and the lanes' `done` and links */
    uv_cond_t work;     /* a lane is waiting */
    uv_cond_t progress; /* a worker has run a chunk */
    hub_lane *waiting;  /* lanes with ticks left, that nobody is running; they take turns */
    int64_t spent;      /* nanoseconds in the engines on this batch, over all threads */
    bool stopping;
};

/* Lets go of the lock meanwhile. Each thread wakes the next, if there is work for it. */
static void run_next_chunk(crew *self, size_t thread)
{
    hub_lane *lane = self->waiting;
    DL_DELETE2(self->waiting, lane, waiting_prev, waiting_next);
    if (self->waiting)
        uv_cond_signal(&self->work);
    uv_mutex_unlock(&self->lock);

    int64_t start = clock_steady();
    size_t done = lane_run(lane, thread, lane->done, self->chunk);
    int64_t spent = clock_steady() - start;

    uv_mutex_lock(&self->lock);
    self->spent += spent;
    lane->done = done;
    if (done < lane->count)
        DL_APPEND2(self->waiting, lane, waiting_prev, waiting_next);
}

static void work(void *argument)
{
    member *worker = argument;
    crew *self = worker->owner;
    uv_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->waiting) {
            run_next_chunk(self, (size_t)(worker - self->members));
            uv_cond_signal(&self->progress);
        } else {
            uv_cond_wait(&self->work, &self->lock);
        }
    }
    uv_mutex_unlock(&self->lock);
}

crew *crew_new(size_t size, filterd_error *error)
{
    crew *self = memory_new(1, sizeof *self);
    self->members = memory_new(size, sizeof *self->members);
    if (uv_mutex_init(&self->lock) || uv_cond_init(&self->work) || uv_cond_init(&self->progress))
        abort(); /* as memory.h does */
    for (self->size = 1; self->size < size; self->size++) {
        member *next = &self->members[self->size];
        next->owner = self;
        int status = uv_thread_create(&next->thread, work, next);
        if (status) {
            filterd_error_set(error, 0, "cannot start %zu threads: %s", size, uv_strerror(status));
            crew_free(self);
            return NULL;
        }
    }
    return self;
}

void crew_free(crew *self)
{
    uv_mutex_lock(&self->lock);
    self->stopping = true;
    uv_cond_broadcast(&self->work);
    uv_mutex_unlock(&self->lock);
    for (size_t i = 1; i < self->size; i++)
        uv_thread_join(&self->members[i].thread);
    uv_cond_destroy(&self->progress);
    uv_cond_destroy(&self->work);
    uv_mutex_destroy(&self->lock);
    free(self->members);
    free(self);
}

void crew_start(crew *self, hub_lane *lanes, size_t ticks)
{
    double tick_cost = self->ticks ? (double)self->spent / (double)self->ticks : 0;
    self->shared = lanes->next && tick_cost * (double)ticks > WORTH_SHARING_NS;
    self->ticks = ticks;
    self->spent = 0;
    if (!self->shared)
        return;
    self->chunk = SHORTEST_CHUNK;
    while (self->chunk < FILTERD_MAX_BATCH && tick_cost * (double)self->chunk < CHUNK_NS)
        self->chunk *= 2;
    uv_mutex_lock(&self->lock);
    for (hub_lane *lane = lanes; lane; lane = lane->next) {
        lane->done = 0;
        DL_PREPEND2(self->waiting, lane, waiting_prev, waiting_next);
    }
    uv_mutex_unlock(&self->lock);
}

void crew_await(crew *self, hub_lane *lane)
{
    if (!self->shared) {
        int64_t start = clock_steady();
        lane->ready = lane_run(lane, 0, lane->ready, FILTERD_MAX_BATCH);
        self->spent += clock_steady() - start;
        return;
    }
    uv_mutex_lock(&self->lock);
    while (lane->done == lane->ready) {
        if (self->waiting)
            run_next_chunk(self, 0);
        else
            uv_cond_wait(&self->progress, &self->lock);
    }
    lane->ready = lane->done;
    if (self->waiting)
        uv_cond_signal(&self->work);
    uv_mutex_unlock(&self->lock);
}

bool crew_was_busy(const crew *self)
{
    return self->spent > WORTH_SHARING_NS;
}
