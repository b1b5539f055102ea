#include <math.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/hub/internal.h"
#include "proto/rpc/names.h"

hub_model *hub_models(hub *self)
{
    return self->models;
}

hub_model *hub_find_model(hub *self, const char *name, size_t size)
{
    hub_model *model;
    HASH_FIND(hh, self->models, name, size, model);
    return model;
}

hub_model *hub_model_of(hub *self, const char *stream, size_t size, filterd_error *error)
{
    const char *dot = memchr(stream, '.', size);
    size_t length = dot ? (size_t)(dot - stream) : size;
    hub_model *model = hub_find_model(self, stream, length);
    if (model && model->serving)
        return model;
    char quoted[NAMES_QUOTE_SIZE];
    names_quote(stream, length, quoted);
    if (model && model->error)
        filterd_error_set(error, 0, "model %s did not load: %s", quoted, model->error);
    else
        filterd_error_set(error, 0, "no model '%s': the model directory has no %s.yaml", quoted,
                          quoted);
    return NULL;
}

int hub_field(const hub_model *model, const char *name, size_t size)
{
    const filterd_texts *fields = &model->info->spec->fields;
    for (size_t i = 0; i < fields->count; i++)
        if (strlen(fields->items[i].text) == size && !memcmp(fields->items[i].text, name, size))
            return (int)i;
    return -1;
}

filterd_engine *hub_engine(hub_model *model)
{
    workshop_make_engines(model->bench, 1);
    return model->bench->engines[0];
}

static int by_name(const hub_model *a, const hub_model *b)
{
    return strcmp(a->name, b->name);
}

static hub_model *find_or_add(hub *self, const char *name)
{
    hub_model *model = hub_find_model(self, name, strlen(name));
    if (model)
        return model;
    model = memory_new(1, sizeof *model);
    model->name = memory_strdup(name);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        model->nis[kind].recent = NAN;
    model->w2.recent = NAN;
    HASH_ADD_KEYPTR_INORDER(hh, self->models, model->name, strlen(name), model, by_name);
    if (!model->hh.tbl)
        abort(); /* as memory.h does */
    return model;
}

static void release_version(hub *self, hub_model *model)
{
    if (!model->model)
        return;
    workshop_leave_bench(self->shop, model->bench);
    rpc_template_free(model->form);
    filterd_model_release(model->model);
    filterd_source_free(&model->source);
}

static void announce(hub *self, const hub_model *model)
{
    feed_announce(self->feed, NULL,
                  &(feed_event){.kind = FEED_MODEL, .t = clock_wall(), .model = model});
}

static void switch_version(hub *self, hub_model *model, const filterd_model *version,
                           const filterd_source *source)
{
    streams_migrate(self, model, version);
    release_version(self, model);
    model->model = version;
    model->info = filterd_model_describe(version);
    model->bench = workshop_take_bench(self->shop, version);
    model->form = rpc_template_new(version);
    model->source = *source;
    model->loaded = clock_wall();
    model->next_sweep = 0;
    if (self->journal.model)
        self->journal.model(self->journal.context, model);
}

hub_model *hub_install(hub *self, const char *name, const filterd_model *version,
                       filterd_source *source)
{
    hub_flush(self);
    hub_model *model = find_or_add(self, name);
    bool same = model->model && !strcmp(model->info->hash, filterd_model_describe(version)->hash);
    bool news = !same || !model->serving || model->error;
    model->serving = true;
    free(model->error);
    model->error = NULL;
    if (same) {
        filterd_model_release(version);
        filterd_source_free(source);
    } else {
        switch_version(self, model, version, source);
    }
    *source = (filterd_source){0};
    if (news)
        announce(self, model);
    return model;
}

void hub_set_error(hub *self, const char *name, const char *message)
{
    hub_model *model = find_or_add(self, name);
    if (message ? model->error && !strcmp(message, model->error) : !model->error)
        return;
    free(model->error);
    model->error = message ? memory_strdup(message) : NULL;
    announce(self, model);
}

void hub_retire(hub *self, hub_model *model)
{
    hub_flush(self);
    model->serving = false;
    free(model->error);
    model->error = NULL;
    announce(self, model);
}

void models_free(hub *self)
{
    hub_model *model = self->models;
    HASH_CLEAR(hh, self->models);
    while (model) {
        hub_model *next = model->hh.next;
        while (model->streams)
            streams_drop(self, model->streams);
        release_version(self, model);
        free(model->error);
        free(model->name);
        free(model);
        model = next;
    }
}
