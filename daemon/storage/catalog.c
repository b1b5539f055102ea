/* How long each stored model is needed. Checkpoints carry the list across restarts. */
#include <unistd.h>

#include "daemon/storage/internal.h"

static journal_model_use *uses_of(const storage *self, size_t *count)
{
    *count = self->models.size / sizeof(journal_model_use);
    return (journal_model_use *)self->models.data;
}

journal_model_use *catalog_find(const storage *self, const char *hash)
{
    size_t count;
    journal_model_use *uses = uses_of(self, &count);
    for (size_t i = 0; i < count; i++)
        if (!strncmp(uses[i].hash, hash, sizeof uses[i].hash))
            return &uses[i];
    return NULL;
}

void catalog_add(storage *self, const char *hash)
{
    journal_model_use *known = catalog_find(self, hash), added = {.until = UINT64_MAX};
    memcpy(added.hash, hash, FILTERD_HASH_SIZE);
    if (known)
        *known = added;
    else
        filterd_bytes_append(&self->models, &added, sizeof added);
}

static bool in_force(const storage *self, const char *hash)
{
    for (const hub_model *model = hub_models(self->host->hub); model; model = model->hh.next)
        if (model->model && !strcmp(model->info->hash, hash))
            return true;
    return false;
}

void catalog_refresh(storage *self)
{
    size_t count;
    journal_model_use *uses = uses_of(self, &count);
    for (size_t i = 0; i < count; i++)
        if (uses[i].until == UINT64_MAX && !in_force(self, uses[i].hash))
            uses[i].until = self->end;
}

void catalog_collect(storage *self)
{
    size_t count, kept = 0;
    journal_model_use *uses = uses_of(self, &count);
    for (size_t i = 0; i < count; i++) {
        if (uses[i].until >= self->oldest) {
            uses[kept++] = uses[i];
        } else if (journal_is_hash(uses[i].hash)) {
            /* On the loop, so that the writer cannot be storing the same model again just now. */
            journal_path path = journal_model_path(self->dir, uses[i].hash);
            unlink(path.text);
        }
    }
    self->models.size = kept * sizeof *uses;
}
