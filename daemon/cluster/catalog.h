/* The cluster's models. Every daemon records the changes that it sees in its directory, and serves
 * the latest that any has recorded. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct catalog catalog;

/* A loaded model, valid until the next chore. */
typedef struct {
    const filterd_model *model;
    rpc_template *form;
} catalog_version;

catalog *catalog_new(cluster *owner);
void catalog_free(catalog *self);

/* Records the offers and serves what is recorded, blocking. Only before the loop runs. */
bool catalog_load(catalog *self, filterd_error *error);

/* From now on an offer is a change, not what the directory held at the start. */
void catalog_started(catalog *self);

/* As in backend.h. */
void catalog_offer(catalog *self, const char *name, const filterd_model *version,
                   filterd_source *source);
void catalog_spread(catalog *self, backend_synced *done, void *context);

void catalog_chore(catalog *self);

/* What a model of the server's hub stands for. */
const wire_model *catalog_in_force(catalog *self, const char *name);

/* The version that a batch or report names; it is served here too if that is news. NULL while it is
 * being fetched: ask again in a later turn. */
const catalog_version *catalog_resolve(catalog *self, const wire_model *named);
