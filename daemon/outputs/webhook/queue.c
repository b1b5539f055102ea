#include "daemon/outputs/webhook/queue.h"

#include <utlist.h>

#include "daemon/base/log.h"

static void take_out(webhook_queue *self, waiting_alarm *gone)
{
    DL_DELETE(self->list, gone);
    self->bytes -= gone->size;
    self->shared.waiting--;
    self->changes++;
    free(gone);
}

static const char *first(alarm_queue *shared)
{
    const webhook_queue *self = (webhook_queue *)shared;
    return self->list ? self->list->body : NULL;
}

static void finish(alarm_queue *shared)
{
    webhook_queue *self = (webhook_queue *)shared;
    take_out(self, self->list);
}

void webhook_queue_init(webhook_queue *self, size_t most_bytes)
{
    *self = (webhook_queue){.shared = {.first = first, .finish = finish}, .most_bytes = most_bytes};
}

void webhook_queue_free(webhook_queue *self)
{
    for (waiting_alarm *at = self->list, *next; at; at = next) {
        next = at->next;
        free(at);
    }
}

void webhook_queue_add(webhook_queue *self, const void *body, size_t size)
{
    for (waiting_alarm *at = self->list ? self->list->next : NULL, *next;
         at && self->bytes + size > self->most_bytes; at = next) {
        next = at->next;
        take_out(self, at);
        self->shared.dropped++;
        log_limited("webhook: webhook_queue bytes are waiting, so the oldest alarms are dropped");
    }
    waiting_alarm *added = memory_new(1, sizeof *added + size + 1);
    added->size = size;
    memcpy(added->body, body, size);
    DL_APPEND(self->list, added);
    self->bytes += size;
    self->shared.waiting++;
    self->changes++;
}

void webhook_queue_add_notice(webhook_queue *self, const alarm_notice *notice)
{
    filterd_bytes body = {0};
    alarm_write_json(&body, notice);
    if (body.failed)
        self->shared.dropped++;
    else
        webhook_queue_add(self, body.data, body.size);
    filterd_bytes_free(&body);
}
