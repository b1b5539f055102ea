/* The files of a data directory that are one block each: stored models, and `synced`. */
#pragma once

#include "proto/journal/directory.h"

journal_path journal_model_path(const char *dir, const char *hash);

/* Leaves a sound copy as it is. A NULL source declares the model lost. */
bool journal_model_write(const char *dir, const filterd_source *source, const char *hash,
                         filterd_error *error);

/* Only JOURNAL_OK leaves a source to free. JOURNAL_END: the model was declared lost. */
journal_status journal_model_read(const char *dir, const char *hash, filterd_source *out,
                                  filterd_error *error);

/* Calls visit with the hash of each stored model. */
void journal_each_model(const char *dir, void (*visit)(void *context, const char *hash),
                        void *context);

/* The position is 0 in a directory without that file. It is overwritten in place, which is atomic
 * for so few bytes and needs no free space. */
journal_status journal_synced_read(const char *dir, uint64_t *position, filterd_error *error);
bool journal_synced_write(const char *dir, uint64_t position, bool durable, filterd_error *error);
