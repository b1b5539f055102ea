#include "daemon/outputs/history/misdated.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"

#define MOST_BYTES (16 << 20) /* past it, the oldest are passed on */

/* An estimate and its values, or a change and its alarm's name or hash. */
typedef struct held {
    const filterd_model *model; /* retained; NULL for a change */
    filterd_estimate estimate;
    stream_record change;
    size_t size;
    struct held *prev, *next;
    double rest[];
} held;

static void pass_estimate(misdated_filter *self, const filterd_model *model,
                          const filterd_estimate *estimate)
{
    if (!self->code)
        self->code = summary_add(self->to, model, estimate, self->error);
}

static void pass_change(const misdated_filter *self, const stream_record *change)
{
    pubsub_event event = {.t = change->at, .seq = change->seq};
    if (change->kind == STREAM_TICK) {
        summary_date_next(self->to, change->t);
    } else if (change->kind == STREAM_NAMED) {
        summary_add_reload(self->to, change->at, change->seq, change->hash);
    } else if (change->kind == STREAM_ALARM) {
        event.kind = PUBSUB_ALARM;
        event.alarm = change->alarm;
        event.on = change->on;
        summary_add_event(self->to, &event);
    } else if (change->kind == STREAM_RESET || change->kind == STREAM_REMOVAL) {
        event.kind = change->kind == STREAM_RESET ? PUBSUB_RESET : PUBSUB_EXPIRED;
        summary_add_event(self->to, &event);
    }
}

static void let_go(misdated_filter *self, bool passes)
{
    held *item = self->first;
    if (passes && item->model)
        pass_estimate(self, item->model, &item->estimate);
    else if (passes)
        pass_change(self, &item->change);
    if (item->model)
        filterd_model_release(item->model);
    self->bytes -= item->size;
    DL_DELETE(self->first, item);
    free(item);
}

static held *hold(misdated_filter *self, const void *rest, size_t size)
{
    while (self->first && self->bytes > MOST_BYTES)
        let_go(self, true);
    held *item = memory_new(1, sizeof *item + size);
    item->size = sizeof *item + size;
    memcpy(item->rest, rest, size);
    self->bytes += item->size;
    DL_APPEND(self->first, item);
    return item;
}

void misdated_flush(misdated_filter *self)
{
    while (self->first)
        let_go(self, true);
    self->holding = false;
}

void misdated_add(misdated_filter *self, const filterd_model *model,
                  const filterd_estimate *estimate)
{
    if (!self->holding) {
        pass_estimate(self, model, estimate);
        return;
    }
    held *item =
        hold(self, estimate->values, filterd_model_describe(model)->layout.size * sizeof(double));
    item->model = filterd_model_retain(model);
    item->estimate = *estimate;
    item->estimate.values = item->rest;
}

/* The alarms that those ticks turned go with them. */
static void take_back(misdated_filter *self, const stream_record *revert)
{
    uint64_t ticks = 0;
    while (self->first) {
        const held *item = self->first;
        bool goes = item->model ? item->estimate.t > revert->t
                                : item->change.kind == STREAM_ALARM && item->change.by_tick &&
                                      item->change.at > revert->t;
        ticks += goes && item->model;
        let_go(self, !goes);
    }
    if (ticks)
        summary_add_taken_back(self->to, revert->at, revert->seq, ticks);
}

void misdated_add_change(misdated_filter *self, const stream_record *change)
{
    stream_record_kind kind = change->kind;
    if (kind == STREAM_REVERT)
        take_back(self, change);
    if (kind != STREAM_TICK && kind != STREAM_NAMED && kind != STREAM_ALARM) {
        misdated_flush(self);
        self->holding = kind == STREAM_KEEP;
    }
    if (!self->holding) {
        pass_change(self, change);
        return;
    }
    const char *text = kind == STREAM_ALARM   ? change->alarm
                       : kind == STREAM_NAMED ? change->hash
                                              : "";
    held *item = hold(self, text, strlen(text) + 1);
    item->change = *change;
    item->change.alarm = item->change.hash = (const char *)item->rest;
}
