#include "daemon/hub/crew.h"

#include <stdlib.h>
#include <uv.h>

#include "core/base/memory.h"

typedef struct {
    crew *owner;
    uv_thread_t thread;
    uv_sem_t start;
} member;

struct crew {
    crew_job *job;
    void *context;
    member *members;
    size_t size;
    uv_sem_t finished;
    bool stopping;
};

static void work(void *argument)
{
    member *self = argument;
    crew *owner = self->owner;
    for (uv_sem_wait(&self->start); !owner->stopping; uv_sem_wait(&self->start)) {
        owner->job(owner->context, (size_t)(self - owner->members));
        uv_sem_post(&owner->finished);
    }
}

crew *crew_new(size_t size, crew_job *job, void *context, filterd_error *error)
{
    crew *self = memory_new(1, sizeof *self);
    *self = (crew){.job = job, .context = context, .members = memory_new(size, sizeof(member))};
    uv_sem_init(&self->finished, 0);
    for (self->size = 1; self->size < size; self->size++) {
        member *next = &self->members[self->size];
        next->owner = self;
        uv_sem_init(&next->start, 0);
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
    self->stopping = true;
    for (size_t i = 1; i < self->size; i++) {
        uv_sem_post(&self->members[i].start);
        uv_thread_join(&self->members[i].thread);
        uv_sem_destroy(&self->members[i].start);
    }
    uv_sem_destroy(&self->finished);
    free(self->members);
    free(self);
}

void crew_run(crew *self, const bool *wanted)
{
    size_t started = 0;
    for (size_t i = 1; i < self->size; i++) {
        if (wanted[i]) {
            uv_sem_post(&self->members[i].start);
            started++;
        }
    }
    if (wanted[0])
        self->job(self->context, 0);
    while (started--)
        uv_sem_wait(&self->finished);
}
