#include "daemon/hub/crew.h"

#include <stdlib.h>
#include <utlist.h>
#include <uv.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"

/* Enough ticks for the engines' full speed, and few enough that threads end a batch together. */
#define CHUNK 64

/* Waking a thread and waiting for it takes some tens of microseconds. A shorter batch stays on the
 * caller's thread, so that threads never add to a quiet feed's latency. */
#define WORTH_SHARING_NS 100000

struct crew {
    uv_thread_t *workers;
    size_t worker_count;

    uv_mutex_t lock;    /* over what follows, and each lane's `done` and links */
    uv_cond_t work;     /* a lane is waiting */
    uv_cond_t progress; /* a worker has run a chunk */
    hub_lane *waiting;  /* lanes with ticks to run, that nobody is running; they take turns */
    size_t ticks;       /* in the batch */
    int64_t spent;      /* nanoseconds in the engines on it so far, over all threads */
    bool shared;        /* workers may take part in it */
    bool stopping;
};

static bool has_work_to_share(const crew *self)
{
    return self->shared && self->waiting;
}

/* Lets go of the lock meanwhile. */
static void run_next_chunk(crew *self)
{
    hub_lane *lane = self->waiting;
    DL_DELETE2(self->waiting, lane, waiting_prev, waiting_next);
    if (has_work_to_share(self))
        uv_cond_signal(&self->work);
    uv_mutex_unlock(&self->lock);

    int64_t start = clock_steady();
    size_t done = lane_run(lane, lane->done, CHUNK);
    int64_t spent = clock_steady() - start;

    uv_mutex_lock(&self->lock);
    self->spent += spent;
    lane->done = done;
    if (done < lane->count)
        DL_APPEND2(self->waiting, lane, waiting_prev, waiting_next);
}

static void work(void *argument)
{
    crew *self = argument;
    uv_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (has_work_to_share(self)) {
            run_next_chunk(self);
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
    self->workers = memory_new(size - 1, sizeof *self->workers);
    if (uv_mutex_init(&self->lock) || uv_cond_init(&self->work) || uv_cond_init(&self->progress))
        abort(); /* as memory.h does */
    for (; self->worker_count < size - 1; self->worker_count++) {
        int status = uv_thread_create(&self->workers[self->worker_count], work, self);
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
    for (size_t i = 0; i < self->worker_count; i++)
        uv_thread_join(&self->workers[i]);
    uv_cond_destroy(&self->progress);
    uv_cond_destroy(&self->work);
    uv_mutex_destroy(&self->lock);
    free(self->workers);
    free(self);
}

/* The caller's first chunk wakes a worker, whose first wakes the next. */
void crew_start(crew *self, hub_lane *lanes, size_t ticks)
{
    uv_mutex_lock(&self->lock);
    double tick_cost = self->ticks ? (double)self->spent / (double)self->ticks : 0;
    self->shared = lanes->next && tick_cost * (double)ticks > WORTH_SHARING_NS;
    self->ticks = ticks;
    self->spent = 0;
    for (hub_lane *lane = lanes; lane; lane = lane->next) {
        lane->done = 0;
        DL_PREPEND2(self->waiting, lane, waiting_prev, waiting_next);
    }
    uv_mutex_unlock(&self->lock);
}

void crew_await(crew *self, hub_lane *lane)
{
    uv_mutex_lock(&self->lock);
    while (lane->done == lane->ready) {
        if (self->waiting)
            run_next_chunk(self);
        else
            uv_cond_wait(&self->progress, &self->lock);
    }
    lane->ready = lane->done;
    if (has_work_to_share(self))
        uv_cond_signal(&self->work);
    uv_mutex_unlock(&self->lock);
}
