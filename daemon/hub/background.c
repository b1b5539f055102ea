#include "daemon/hub/background.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"

/* More than there may be cores, so that a few jobs of many seconds do not hold up the short
 * ones. */
#define THREADS 4
#define NICENESS 5 /* so that all together take about as much of a core as the loop does */

#define SLICE 2000000 /* nanoseconds of a turn of the loop */

struct background {
    uv_async_t news;
    uv_thread_t threads[THREADS];
    size_t started, jobs;

    uv_mutex_t lock; /* over all that follows */
    uv_cond_t has_work, has_finished;
    background_job *waiting, *finished;
    bool closed;
};

/* An engine keeps its latest steps, which the next job mostly meets again. */
static _Thread_local filterd_engine *engine;
static _Thread_local const filterd_model *engine_model;

filterd_engine *background_engine(const filterd_model *model)
{
    if (model != engine_model) {
        filterd_engine_free(engine);
        engine = filterd_engine_new(engine_model = model);
    }
    return engine;
}

/* Called with the lock. */
static void add_finished(background *self, background_job *job)
{
    DL_APPEND(self->finished, job);
    uv_cond_signal(&self->has_finished);
    uv_async_send(&self->news);
}

static void work(void *context)
{
    background *self = context;
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS); /* of this thread */
    uv_mutex_lock(&self->lock);
    while (!self->closed) {
        background_job *job = self->waiting;
        if (!job) {
            uv_cond_wait(&self->has_work, &self->lock);
            continue;
        }
        DL_DELETE(self->waiting, job);
        uv_mutex_unlock(&self->lock);
        job->work(job);
        uv_mutex_lock(&self->lock);
        add_finished(self, job);
    }
    uv_mutex_unlock(&self->lock);
    filterd_engine_free(engine);
}

/* False if there was no job to finish, and it was not to wait for one. */
static bool finish_one(background *self, bool wait, int64_t deadline)
{
    uv_mutex_lock(&self->lock);
    while (wait && !self->finished)
        uv_cond_wait(&self->has_finished, &self->lock);
    background_job *job = self->finished;
    if (job)
        DL_DELETE(self->finished, job);
    uv_mutex_unlock(&self->lock);
    if (!job)
        return false;
    self->jobs--;
    job->done(job, deadline);
    return true;
}

static void on_news(uv_async_t *news)
{
    int64_t deadline = clock_steady() + SLICE;
    while (finish_one(news->data, false, deadline))
        if (clock_steady() > deadline) {
            uv_async_send(news);
            return;
        }
}

void background_wait(background *self)
{
    finish_one(self, true, INT64_MAX);
}

void background_run(background *self, background_job *job, bool urgent)
{
    self->jobs++;
    if (self->started < THREADS && self->started < self->jobs &&
        !uv_thread_create(&self->threads[self->started], work, self))
        self->started++;
    if (!self->started)
        abort(); /* as memory.h does */
    uv_mutex_lock(&self->lock);
    if (urgent)
        DL_PREPEND(self->waiting, job);
    else
        DL_APPEND(self->waiting, job);
    uv_cond_signal(&self->has_work);
    uv_mutex_unlock(&self->lock);
}

void background_defer(background *self, background_job *job)
{
    self->jobs++;
    uv_mutex_lock(&self->lock);
    add_finished(self, job);
    uv_mutex_unlock(&self->lock);
}

background *background_new(uv_loop_t *loop)
{
    background *self = memory_new(1, sizeof *self);
    if (uv_mutex_init(&self->lock) || uv_cond_init(&self->has_work) ||
        uv_cond_init(&self->has_finished) || uv_async_init(loop, &self->news, on_news))
        abort(); /* as memory.h does */
    self->news.data = self;
    uv_unref((uv_handle_t *)&self->news);
    return self;
}

bool background_is_open(const background *self)
{
    return self && !self->closed;
}

void background_close(background *self)
{
    while (self->jobs)
        background_wait(self);
    uv_mutex_lock(&self->lock);
    self->closed = true;
    uv_cond_broadcast(&self->has_work);
    uv_mutex_unlock(&self->lock);
    for (; self->started; self->started--)
        uv_thread_join(&self->threads[self->started - 1]);
}

void background_free(background *self)
{
    uv_cond_destroy(&self->has_finished);
    uv_cond_destroy(&self->has_work);
    uv_mutex_destroy(&self->lock);
    free(self);
}
