/* Which models are served, and in which version. */
#include "daemon/hub/admission.h"
#include "daemon/hub/state.h"

void hub_review_costs(hub *self)
{
    self->ticks_in_time = FILTERD_MAX_BATCH;
    self->reviewed = pubsub_serial(self->life.pubsub);
    for (const hub_model *model = self->models; model; model = model->hh.next) {
        size_t length = model->model ? batch_length(self->life.batch, model) : SIZE_MAX;
        self->ticks_in_time = length < self->ticks_in_time ? length : self->ticks_in_time;
    }
}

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

hub_model *hub_model_named_in(hub *self, const char *stream, size_t size)
{
    const char *dot = memchr(stream, '.', size);
    return hub_find_model(self, stream, dot ? (size_t)(dot - stream) : size);
}

rpc_code hub_model_of(hub *self, const char *stream, size_t size, hub_model **out,
                      filterd_error *error)
{
    *out = hub_model_named_in(self, stream, size);
    return *out && (*out)->serving ? RPC_OK : admission_no_model(*out, stream, size, true, error);
}

static int by_name(const hub_model *a, const hub_model *b)
{
    return strcmp(a->name, b->name);
}

static hub_model *find_or_add_model(hub *self, const char *name)
{
    hub_model *model = hub_find_model(self, name, strlen(name));
    if (model)
        return model;
    model = hub_model_new(name);
    HASH_ADD_KEYPTR_INORDER(hh, self->models, model->name, strlen(name), model, by_name);
    if (!model->hh.tbl)
        abort(); /* as memory.h does */
    return model;
}

/* Sets whether it is served and its error, and tells subscribers. */
static void set_standing(hub *self, hub_model *model, bool serving, const char *error)
{
    model->serving = serving;
    model->changed = clock_steady();
    model->next_sweep = 0;
    free(model->error);
    model->error = error ? memory_strdup(error) : NULL;
    pubsub_announce(self->life.pubsub, NULL,
                    (pubsub_event){.kind = PUBSUB_MODEL, .t = clock_wall(), .model = model});
}

static void set_version(hub *self, hub_model *model, const filterd_model *version,
                        const filterd_source *source)
{
    batch_forget_model(self->life.batch, model);
    queue_hold_versions(self, model);
    hub_model_set_version(model, version, source);
    hub_review_costs(self);
    if (self->life.journal.model)
        self->life.journal.model(self->life.journal.context, model);
}

hub_model *hub_install(hub *self, const char *name, const filterd_model *version,
                       filterd_source *source)
{
    hub_flush(self);
    hub_model *model = find_or_add_model(self, name);
    bool same = model->model && !strcmp(model->info->hash, filterd_model_describe(version)->hash);
    if (same) {
        filterd_model_release(version);
        filterd_source_free(source);
    } else {
        set_version(self, model, version, source);
    }
    *source = (filterd_source){0};
    if (!same || !model->serving || model->error)
        set_standing(self, model, true, NULL);
    return model;
}

void hub_set_error(hub *self, const char *name, const char *message)
{
    hub_model *model = find_or_add_model(self, name);
    if (message ? !model->error || strcmp(message, model->error) != 0 : model->error != NULL)
        set_standing(self, model, model->serving, message);
}

void hub_retire(hub *self, hub_model *model)
{
    hub_flush(self);
    set_standing(self, model, false, NULL);
}
