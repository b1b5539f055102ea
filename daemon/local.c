#include "daemon/local.h"

#include "daemon/base/log.h"
#include "daemon/query/query.h"

static void submit(backend *self, const hub_tick *ticks, size_t count)
{
    hub_submit(server_of(self)->hub, ticks, count);
}

static void forget(backend *self, hub_sender *sender)
{
    hub_forget_sender(server_of(self)->hub, sender);
}

static void flush(backend *self, backend_synced *done, void *context)
{
    hub_flush(server_of(self)->hub);
    done(context, RPC_OK, NULL, 0);
}

static void settle(backend *self, const char *stream, size_t size, backend_synced *done,
                   void *context)
{
    (void)stream, (void)size;
    flush(self, done, context);
}

static void ask(backend *self, const char *method, msgpack_object_array params,
                backend_answered *done, void *context)
{
    query_ask(server_of(self), server_of(self)->hub, method, params, done, context);
}

static void watch(backend *self, const char *pattern, bool survey)
{
    (void)self, (void)pattern, (void)survey; /* the hub has every stream anyway */
}

static void offer(backend *self, const char *name, const filterd_model *version,
                  filterd_source *source)
{
    server *host = server_of(self);
    hub_model *model = hub_find_model(host->hub, name, strlen(name));
    if (!version) {
        log_info("model %s: its file is gone, so it is no longer served", name);
        hub_retire(host->hub, model);
        return;
    }
    bool same = model && model->serving &&
                !strcmp(model->info->hash, filterd_model_describe(version)->hash);
    host->stats.reloads += host->ready && !same;
    model = hub_install(host->hub, name, version, source);
    log_info("model %s: serving %s", name, model->info->hash);
    if (model->info->warning)
        log_warning("model %s: %s", name, model->info->warning);
}

const backend local_backend = {.submit = submit,
                               .forget = forget,
                               .settle = settle,
                               .sync = flush,
                               .ask = ask,
                               .watch = watch,
                               .offer = offer,
                               .settle_models = flush};
