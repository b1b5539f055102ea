#include "daemon/base/log.h"
#include "daemon/hub/state.h"

static void log_refusal(hub_sender *sender, const hub_outcome *outcome)
{
    (void)sender;
    filterd_error error;
    if (outcome->code && hub_outcome_is_news(outcome, &error))
        log_limited("refused a tick that had waited: %s", error.message);
}

hub *hub_new(const config *settings, stats *counters, workers *threads)
{
    hub *self = memory_new(1, sizeof *self);
    self->config = settings;
    self->ticks_in_time = FILTERD_MAX_BATCH;
    self->life.mirrors = settings->nats != NULL; /* until it is given a log's clock */
    self->stats = counters;
    self->life.pubsub = pubsub_new(counters);
    self->streams = stream_table_new(offsetof(hub_stream, named));
    self->life.hub = self;
    self->nobody.done = log_refusal;
    self->life.batch = batch_new(threads, self->life.pubsub);
    return self;
}

void hub_free(hub *self)
{
    if (hub_is_busy(self))
        hub_wait(self);
    hub_model *model = self->models;
    HASH_CLEAR(hh, self->models);
    for (hub_model *next; model; model = next) {
        next = model->hh.next;
        while (model->streams.first)
            hub_free_stream(self, hub_first(model));
        batch_forget_model(self->life.batch, model);
        hub_model_free(model);
    }
    batch_free(self->life.batch);
    stream_table_free(self->streams);
    pubsub_free(self->life.pubsub);
    filterd_bytes_free(&self->frame);
    free(self->failure);
    free(self);
}

pubsub *hub_pubsub(hub *self)
{
    return self->life.pubsub;
}

hub_sender *hub_nobody(hub *self)
{
    return &self->nobody;
}

recent_set *hub_recent(hub *self)
{
    return &self->recent;
}

void hub_set_journal(hub *self, const hub_journal *journal)
{
    self->life.journal = journal ? *journal : (hub_journal){0};
}

void hub_set_clock(hub *self, int64_t now)
{
    hub_clock_give(&self->life.clock, now);
    self->life.mirrors = false;
}

hub_clock *hub_clock_of(hub *self)
{
    return &self->life.clock;
}

int64_t hub_running(const hub *self)
{
    return hub_clock_running(&self->life.clock, clock_steady());
}

void hub_set_failure(hub *self, const char *cause)
{
    /* The sweep wakes the queues of parked ticks. */
    for (hub_model *model = self->failure && !cause ? self->models : NULL; model;
         model = model->hh.next)
        model->next_sweep = 0;
    free(self->failure);
    self->failure = cause ? memory_strdup(cause) : NULL;
}

const char *hub_failure(const hub *self)
{
    return self->failure;
}
