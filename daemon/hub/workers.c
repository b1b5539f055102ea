#include "daemon/hub/workers.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <uv.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"

/* The last jobs mostly end sooner than a caller that slept would wake. */
#define SPIN_NS 100000

struct workers {
    uv_thread_t *threads; /* the first place is the caller's, and unused */
    size_t count;

    uv_mutex_t lock; /* over all that follows */
    uv_cond_t started, finished;
    workers_job *run;
    void *context;
    size_t jobs, taken;
    atomic_size_t done; /* which the caller also reads without it */
    size_t numbered;    /* threads that have taken their numbers */
    bool stopping;
};

/* Called with the lock, which it releases while a job runs. */
static void take_jobs(workers *self, size_t thread)
{
    while (self->taken < self->jobs) {
        size_t job = self->taken++;
        uv_mutex_unlock(&self->lock);
        self->run(self->context, job, thread);
        uv_mutex_lock(&self->lock);
        if (++self->done == self->jobs)
            uv_cond_signal(&self->finished);
    }
}

static void work(void *context)
{
    workers *self = context;
    uv_mutex_lock(&self->lock);
    size_t thread = ++self->numbered;
    for (take_jobs(self, thread); !self->stopping; take_jobs(self, thread))
        uv_cond_wait(&self->started, &self->lock);
    uv_mutex_unlock(&self->lock);
}

workers *workers_new(size_t count, filterd_error *error)
{
    workers *self = memory_new(1, sizeof *self);
    self->threads = memory_new(count, sizeof *self->threads);
    if (uv_mutex_init(&self->lock) || uv_cond_init(&self->started) || uv_cond_init(&self->finished))
        abort(); /* as memory.h does */
    for (self->count = 1; self->count < count; self->count++) {
        int status = uv_thread_create(&self->threads[self->count], work, self);
        if (status) {
            filterd_error_set(error, 0, "cannot start %zu threads: %s", count, uv_strerror(status));
            workers_free(self);
            return NULL;
        }
    }
    return self;
}

void workers_free(workers *self)
{
    uv_mutex_lock(&self->lock);
    self->stopping = true;
    uv_cond_broadcast(&self->started);
    uv_mutex_unlock(&self->lock);
    for (size_t i = 1; i < self->count; i++)
        uv_thread_join(&self->threads[i]);
    uv_cond_destroy(&self->finished);
    uv_cond_destroy(&self->started);
    uv_mutex_destroy(&self->lock);
    free(self->threads);
    free(self);
}

size_t workers_count(const workers *self)
{
    return self->count;
}

void workers_run(workers *self, workers_job *run, void *context, size_t count)
{
    uv_mutex_lock(&self->lock);
    self->run = run;
    self->context = context;
    self->jobs = count;
    self->taken = 0;
    self->done = 0;
    uv_cond_broadcast(&self->started);
    take_jobs(self, 0);
    uv_mutex_unlock(&self->lock);
    for (int64_t end = clock_steady() + SPIN_NS; self->done < count && clock_steady() < end;)
        continue;
    uv_mutex_lock(&self->lock);
    while (self->done < count)
        uv_cond_wait(&self->finished, &self->lock);
    uv_mutex_unlock(&self->lock);
}
