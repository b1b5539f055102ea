#include "daemon/storage/stored_models.h"

#include <unistd.h>

static journal_model_use *uses_of(const stored_models *self, size_t *count)
{
    *count = self->uses.size / sizeof(journal_model_use);
    return (journal_model_use *)self->uses.data;
}

void stored_models_add(stored_models *self, const char *hash, bool unless_listed)
{
    size_t count;
    journal_model_use *uses = uses_of(self, &count), added = {.until = UINT64_MAX};
    for (size_t i = 0; i < count; i++) {
        if (!strncmp(uses[i].hash, hash, sizeof uses[i].hash)) {
            uses[i].until = unless_listed ? uses[i].until : UINT64_MAX;
            return;
        }
    }
    memcpy(added.hash, hash, FILTERD_HASH_SIZE);
    filterd_bytes_append(&self->uses, &added, sizeof added);
}

static bool in_force(hub *streams, const char *hash)
{
    for (const hub_model *model = hub_models(streams); model; model = model->hh.next)
        if (model->model && !strcmp(model->info->hash, hash))
            return true;
    return false;
}

void stored_models_refresh(stored_models *self, hub *streams, uint64_t position)
{
    size_t count;
    journal_model_use *uses = uses_of(self, &count);
    for (size_t i = 0; i < count; i++)
        if (uses[i].until == UINT64_MAX && !in_force(streams, uses[i].hash))
            uses[i].until = position;
}

void stored_models_extend(stored_models *self, const char *hash, uint64_t position)
{
    size_t count;
    journal_model_use *uses = uses_of(self, &count);
    for (size_t i = 0; i < count; i++)
        if (uses[i].until < position && !strncmp(uses[i].hash, hash, sizeof uses[i].hash))
            uses[i].until = position;
}

void stored_models_collect(stored_models *self, uint64_t oldest)
{
    size_t count, kept = 0;
    journal_model_use *uses = uses_of(self, &count);
    for (size_t i = 0; i < count; i++) {
        if (uses[i].until >= oldest) {
            uses[kept++] = uses[i];
        } else if (stream_is_hash(uses[i].hash)) {
            /* On the loop, so that the writer cannot be storing the same model again just now. */
            journal_path path = journal_model_path(self->dir, uses[i].hash);
            unlink(path.text);
        }
    }
    self->uses.size = kept * sizeof *uses;
}
