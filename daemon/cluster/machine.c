#include "daemon/cluster/machine.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/questions.h"

machine *machine_new(const cluster *owner, size_t partition)
{
    machine *self = memory_new(1, sizeof *self);
    self->sender.done = sessions_tell_outcome;
    self->catalog = owner->catalog;
    self->couriers = owner->couriers;
    self->partition = partition;
    /* The daemon that took a tick has applied its limits; an owner's own must not matter. */
    self->settings = *owner->host->config;
    self->settings.max_name = JOURNAL_MAX_NAME;
    self->settings.max_ahead = INT64_MAX;
    self->view.config = &self->settings;
    self->view.hub = hub_new(&self->settings, &self->view.stats, owner->host->workers);
    return self;
}

void machine_free(machine *self)
{
    while (self->sessions)
        sessions_drop(self, self->sessions);
    for (machine_model *at = self->models, *next; at; at = next) {
        next = at->next;
        free(at);
    }
    hub_free(self->view.hub);
    filterd_bytes_free(&self->outdated);
    filterd_bytes_free(&self->result);
    free(self);
}

static void ignore_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    (void)sender, (void)outcome;
}

void machine_follow(machine *self, const char *pattern)
{
    self->followed = pattern;
    self->sender.done = ignore_outcome;
}

static machine_model *find_model(const machine *self, const char *name)
{
    machine_model *at = self->models;
    while (at && strcmp(at->named.name, name) != 0)
        at = at->next;
    return at;
}

bool machine_has_versions(machine *self, bytes_reader models)
{
    bool all = true;
    for (wire_model named; wire_read_model(&models, &named);) {
        const machine_model *known = find_model(self, named.name);
        if (!known || named.revision > known->named.revision)
            all &= catalog_resolve(self->catalog, &named) != NULL;
    }
    return all;
}

void machine_switch(machine *self, const wire_model *named)
{
    machine_model *known = find_model(self, named->name);
    if (known && named->revision <= known->named.revision)
        return;
    if (known && !known->named.serving)
        machine_doubt(self);
    if (!known) {
        known = memory_new(1, sizeof *known);
        LL_APPEND(self->models, known);
    }
    const filterd_model *version = catalog_resolve(self->catalog, named)->model;
    known->named = *named;
    known->model = hub_install(self->view.hub, named->name, filterd_model_retain(version),
                               &(filterd_source){0});
    if (!named->serving)
        hub_retire(self->view.hub, known->model);
}

/* A daemon that has yet to hear of a change may have checked its ticks against other fields. */
static void take_models(machine *self, bytes_reader models)
{
    wire_model named;
    for (bytes_reader in = models; wire_read_model(&in, &named);)
        machine_switch(self, &named);
    self->outdated.size = 0;
    for (bytes_reader in = models; wire_read_model(&in, &named);) {
        bytes_reader later = in;
        bool replaced = false;
        for (wire_model other; !replaced && wire_read_model(&later, &other);)
            replaced = !strcmp(other.name, named.name);
        if (!replaced && named.fields != find_model(self, named.name)->named.fields)
            filterd_bytes_printf(&self->outdated, "%s.", named.name);
    }
    wire_require(&self->outdated);
}

static void take_question(machine *self, bytes_reader *in)
{
    uint64_t number = bytes_read_u64(in);
    const char *method = wire_text(in);
    bytes_reader params = wire_blob(in);
    if (self->followed) {
        if (!strcmp(method, "reset"))
            questions_answer(&self->view, method, params, &self->result, NULL);
        self->result.size = 0;
        return;
    }
    /* A second reset's event is like the first's, but is no repeat. */
    for (machine_session *at = self->reporting; at; at = at->next_reporting)
        at->last_event.stream = NULL;
    filterd_error error;
    rpc_code code = questions_answer(&self->view, method, params, &self->result, &error);
    if (self->result.failed || self->result.size > UINT32_MAX)
        code = rpc_fail(&error, RPC_MEMORY, "out of memory for the result");
    filterd_bytes *out = sessions_items(self->origin);
    wire_put_byte(out, ITEM_ANSWER);
    filterd_bytes_u64(out, number);
    filterd_bytes_u64(out, code);
    if (code)
        wire_put_blob(out, error.message, strlen(error.message));
    else
        wire_put_blob(out, self->result.data, self->result.size);
    filterd_bytes_free(&self->result);
    self->result.failed = false;
}

static void forget(machine *self, uint64_t id)
{
    machine_session *session = sessions_find(self, id);
    if (session && session->patterns.size) {
        sessions_watch(session, (bytes_reader){0});
        wire_put_byte(sessions_items(session), ITEM_FORGOTTEN);
    }
}

static void warn_all(machine *self)
{
    self->warn_at = 0;
    for (machine_session *at = self->sessions; at; at = at->next)
        if (at->patterns.size)
            wire_put_byte(sessions_items(at), ITEM_FORGOTTEN);
}

/* True if streams may have gone. */
static bool take_other(machine *self, bytes_reader *in)
{
    hub_flush(self->view.hub);
    switch (*bytes_take(in, 1)) {
    case RECORD_ASK:
        take_question(self, in);
        break;
    case RECORD_WATCH:
        sessions_watch(self->origin, wire_blob(in));
        break;
    case RECORD_FORGET:
        forget(self, bytes_read_u64(in));
        break;
    case RECORD_SURVEY:
        sessions_survey(self->origin, wire_text(in));
        break;
    case RECORD_SWEEP:
        hub_sweep(self->view.hub);
        return true;
    default:
        in->failed = true;
    }
    return false;
}

/* Returns false if one is malformed, which ends the batch for every owner alike. */
static bool take_records(machine *self, bytes_reader records)
{
    machine_batch batch;
    batch.machine = self;
    batch.records = records;
    batch.ticks = batch.name_count = 0;
    while (batch.records.size && !batch.records.failed) {
        if (*batch.records.data == RECORD_SEQUEL) {
            records_take_sequels(&batch);
        } else if (*batch.records.data == RECORD_TICK) {
            records_take_ticks(&batch);
        } else {
            take_other(self, &batch.records);
        }
    }
    hub_flush(self->view.hub);
    return !batch.records.failed;
}

machine_result machine_apply(machine *self, bytes_reader batch)
{
    wire_batch head = {0};
    bytes_read(&batch, &head, sizeof head);
    if (head.format > WIRE_SEQUELS && head.format <= UINT8_MAX)
        return MACHINE_FAILED;
    bytes_reader records = {bytes_take(&batch, head.records_size), head.records_size, false};
    bool whole = head.format >= WIRE_FORMAT && head.format <= WIRE_SEQUELS && !batch.failed;
    const machine_session *known = sessions_find(self, head.session);
    bool fresh = whole && (!known || head.number > known->batch);
    if (fresh && known && head.number > known->batch + 1 && self->position >= self->holes)
        return MACHINE_HOLE;
    if (fresh && !machine_has_versions(self, batch))
        return MACHINE_WAITING;

    self->position++;
    if (fresh) {
        self->origin = sessions_hear(self, head.session);
        self->origin->batch = head.number;
        self->settings.max_streams = head.max_streams;
        hub_set_clock(self->view.hub, head.time);
        if (self->warn_at && self->position >= self->warn_at)
            warn_all(self);
        take_models(self, batch);
        whole = take_records(self, records);
        if (!self->followed)
            sessions_report(self, head.number);
    }
    if (!whole)
        log_limited("partition %zu: the message at %" PRIu64 " is no batch, and is skipped",
                    self->partition, self->position);
    return MACHINE_DONE;
}

bool machine_needs_sweeps(const machine *self)
{
    for (const machine_model *at = self->models; at; at = at->next)
        if (at->model->streams.count &&
            (at->model->info->spec->silent || at->model->info->spec->expire))
            return true;
    return false;
}
