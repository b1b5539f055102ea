#include "daemon/server.h"

#include <utlist.h>

#include "daemon/base/log.h"

#define ALARM_LOG_LINES 200      /* in ten seconds */
#define WORTH_A_THREAD (4 << 20) /* bytes to free */

void server_attach(server *self, server_hooks *hooks)
{
    DL_APPEND(self->hooks, hooks);
}

void server_detach(server *self, server_hooks *hooks)
{
    DL_DELETE(self->hooks, hooks);
}

static void tell_pressure(server *self)
{
    for (server_hooks *hooks = self->hooks; hooks; hooks = hooks->next)
        if (hooks->pressure)
            hooks->pressure(hooks->context, server_paused(self));
}

void server_pause(server *self)
{
    if (self->pauses++ == 0)
        tell_pressure(self);
}

void server_resume(server *self)
{
    if (--self->pauses == 0)
        tell_pressure(self);
}

void server_tell_alarm(void *context, const alarm_notice *notice)
{
    static log_budget budget = {.lines = ALARM_LOG_LINES};
    char summary[ALARM_SUMMARY_SIZE];
    log_level level = notice->on ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO;
    log_write(&budget, level, "alarm: %s: %s", notice->stream,
              log_has_room(&budget) ? alarm_summary(notice, summary) : notice->alarm);
    for (server_hooks *hooks = ((server *)context)->hooks; hooks; hooks = hooks->next)
        if (hooks->alarm)
            hooks->alarm(hooks->context, notice);
}

void server_turn(server *self)
{
    hub_flush(self->hub);
    for (server_hooks *hooks = self->hooks, *next; hooks; hooks = next) {
        next = hooks->next;
        if (hooks->turn)
            hooks->turn(hooks->context);
    }
}

bool server_admit_connection(server *self, const char *port)
{
    if (self->stats.connections < self->config->max_connections)
        return true;
    self->stats.connections_refused++;
    log_limited("%s: no room for another connection: max_connections is %zu", port,
                self->config->max_connections);
    return false;
}

typedef struct server_task {
    bool (*step)(void *context, int64_t deadline);
    void *context;
    struct server_task *prev, *next;
} server_task;

static void on_idle(uv_idle_t *idle)
{
    server *self = idle->data;
    server_task *task = self->tasks;
    DL_DELETE(self->tasks, task);
    if (task->step(task->context, clock_steady() + SERVER_SLICE))
        free(task);
    else
        DL_APPEND(self->tasks, task);
    if (!self->tasks)
        uv_idle_stop(idle);
}

void server_run_sliced(server *self, bool (*step)(void *context, int64_t deadline), void *context)
{
    if (step(context, clock_steady() + SERVER_SLICE))
        return;
    server_task *task = memory_new(1, sizeof *task);
    *task = (server_task){.step = step, .context = context};
    DL_APPEND(self->tasks, task);
    self->idle.data = self;
    uv_idle_start(&self->idle, on_idle);
}

static void free_data(uv_work_t *work)
{
    free(work->data);
}

static void free_work(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

void server_free_bytes(server *self, filterd_bytes *bytes)
{
    if (bytes->capacity < WORTH_A_THREAD) {
        filterd_bytes_free(bytes);
        return;
    }
    uv_work_t *work = memory_new(1, sizeof *work);
    work->data = bytes->data;
    *bytes = (filterd_bytes){0};
    uv_queue_work(self->loop, work, free_data, free_work);
}
