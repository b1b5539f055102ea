#include "daemon/hub/model.h"

#include <math.h>

#include "daemon/base/clock.h"

hub_model *hub_model_new(const char *name)
{
    hub_model *self = memory_new(1, sizeof *self);
    self->name = memory_strdup(name);
    self->current = self;
    return self;
}

static void release_version(hub_model *self)
{
    if (!self->model)
        return;
    rpc_template_free(self->form);
    filterd_model_release(self->model);
    filterd_source_free(&self->source);
}

static hub_model *find_held(const hub_model *current, const filterd_model *version)
{
    hub_model *held = current->versions;
    while (held && held->model != version)
        held = held->versions;
    return held;
}

void hub_model_set_version(hub_model *self, const filterd_model *version,
                           const filterd_source *source)
{
    hub_model *held = find_held(self, self->model);
    if (held) { /* ticks are still to run under it, so storage may have to write it again */
        filterd_source_free(&held->source);
        held->source = self->source;
        self->source = (filterd_source){0};
    }
    release_version(self);
    self->model = version;
    self->info = filterd_model_describe(version);
    self->form = rpc_template_new(version);
    self->source = *source;
    self->loaded = clock_wall();
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        self->health.nis[kind].recent = NAN;
    self->health.w2.recent = NAN;
    self->switching = self->streams.count > 0;
    self->next_sweep = 0;
    stream_walk_end(&self->sweep);
}

void hub_model_free(hub_model *self)
{
    release_version(self);
    free(self->error);
    free(self->name);
    free(self);
}

hub_model *hub_model_hold(hub_model *current, const filterd_model *version)
{
    hub_model *held = find_held(current, version);
    if (!held) {
        held = hub_model_new(current->name);
        hub_model_set_version(held, filterd_model_retain(version), &(filterd_source){0});
        held->serving = held->switching = true;
        held->current = current;
        held->versions = current->versions;
        current->versions = held;
    }
    held->users++;
    return held;
}

void hub_model_drop(hub_model *version)
{
    hub_model *before = version->current;
    before->ticks += version->ticks;
    while (before->versions != version)
        before = before->versions;
    before->versions = version->versions;
    hub_model_free(version);
}

bool hub_model_is_away(const hub_model *self)
{
    return !self->serving && (self->model || self->error) &&
           clock_steady() - self->changed < STREAM_UNDO_TIME;
}

int hub_field(const hub_model *model, const char *name, size_t size)
{
    const filterd_texts *fields = &model->info->spec->fields;
    for (size_t i = 0; i < fields->count; i++)
        if (strlen(fields->items[i].text) == size && !memcmp(fields->items[i].text, name, size))
            return (int)i;
    return -1;
}

void hub_set_alarms(hub_stream *stream, uint64_t alarms, bool silent)
{
    hub_model *model = stream->model->current;
    for (uint64_t changed = alarms ^ stream->alarms; changed; changed &= changed - 1) {
        int alarm = __builtin_ctzll(changed);
        model->alarms[alarm] += alarms >> alarm & 1 ? 1 : (size_t)-1;
    }
    model->silent += (size_t)silent - stream->silent;
    stream->alarms = alarms;
    stream->silent = silent;
}

void hub_restore_alarms(hub_stream *stream, bool silent)
{
    hub_set_alarms(stream, filterd_stream_alarms(stream->named.state), silent);
}

size_t hub_alarm_count(const hub_stream *stream)
{
    return stream->silent + (size_t)__builtin_popcountll(stream->alarms);
}

size_t hub_alarm_names(const hub_stream *stream, const char *names[FILTERD_MAX_ALARMS + 1])
{
    size_t count = 0;
    if (stream->silent)
        names[count++] = "silent";
    for (uint64_t on = stream->alarms; on; on &= on - 1)
        names[count++] = stream->model->info->spec->alarms.items[__builtin_ctzll(on)].name.text;
    return count;
}
