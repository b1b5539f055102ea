#include "core/base/parallel.h"

#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

#define MOST_THREADS 64

typedef struct {
    size_t count;
    void (*task)(void *context, size_t i);
    void *context;
    locale_t locale; /* the caller's, so that tasks read and write numbers as it does */
    atomic_size_t next;
} task_list;

static _Thread_local bool cores_taken;

static void *work(void *argument)
{
    task_list *list = argument;
    uselocale(list->locale);
    bool before = cores_taken;
    cores_taken |= list->count > 1;
    for (size_t i; (i = list->next++) < list->count;)
        list->task(list->context, i);
    cores_taken = before;
    return NULL;
}

void parallel_for(size_t count, void (*task)(void *context, size_t i), void *context)
{
    cpu_set_t cpus;
    size_t cores = cores_taken || sched_getaffinity(0, sizeof cpus, &cpus) ? 1 : CPU_COUNT(&cpus);
    task_list list = {count, task, context, uselocale(NULL), 0};
    pthread_t threads[MOST_THREADS];
    size_t started = 0;
    while (started + 1 < cores && started + 1 < count && started < MOST_THREADS &&
           pthread_create(&threads[started], NULL, work, &list) == 0)
        started++;
    work(&list);
    while (started)
        pthread_join(threads[--started], NULL);
}
