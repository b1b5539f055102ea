/* The files of a data directory that are one block each: stored models, `versions` and `synced`. */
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

/* A list of the versions in force has each model's name and hash, both terminated. The journal
 * cannot tell them, since it names a version only once a stream has switched to it. */
void journal_versions_add(filterd_bytes *list, const char *name, const char *hash);
const char *journal_versions_find(const filterd_bytes *list, const char *name); /* or NULL */

/* The list stays empty in a directory without that file. */
journal_status journal_versions_read(const char *dir, filterd_bytes *list, filterd_error *error);
bool journal_versions_write(const char *dir, const filterd_bytes *list, filterd_error *error);

/* The position is 0 in a directory without that file. It is overwritten in place, which is atomic
 * for so few bytes and needs no free space. */
journal_status journal_synced_read(const char *dir, uint64_t *position, filterd_error *error);
bool journal_synced_write(const char *dir, uint64_t position, bool durable, filterd_error *error);
