/* The cluster's models. Every daemon records the changes that it sees in its directory, and serves
 * the latest that any has recorded. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct catalog catalog;

/* A loaded model, valid until the next poll. */
typedef struct {
    const filterd_model *model;
    rpc_template *form;
} catalog_version;

catalog *catalog_new(cluster *node);
void catalog_free(catalog *self);

/* Records the offers and serves what is recorded. It blocks, so only a starting daemon calls it. */
bool catalog_load(catalog *self, filterd_error *error);

/* From now on an offer is a change, not what the directory held at the start. */
void catalog_started(catalog *self);

/* As `offer` and `settle_models` of the back end. */
void catalog_offer(catalog *self, const char *name, const filterd_model *version,
                   filterd_source *source);
void catalog_settle(catalog *self, backend_synced *done, void *context);

void catalog_poll(catalog *self);

/* The version that a batch or report names; it is served here too if that is news. NULL while it is
 * being fetched: ask again in a later turn. */
const catalog_version *catalog_resolve(catalog *self, const wire_model *named);

/* A version that is no longer served, by the name and the hash. NULL if it is not loaded; `coming`
 * is then set, unless a fetch has failed. */
const catalog_version *catalog_find(catalog *self, const wire_model *named, bool *coming);

/* Whether the daemon's own hub has got as far as that revision. */
bool catalog_has_served(catalog *self, const wire_model *named);
