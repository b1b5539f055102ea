/* From a model's files to a model. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

/* These numbers are stored in journals. */
typedef enum {
    FILTERD_PART_YAML,         /* NAME.yaml */
    FILTERD_PART_PARAMS,       /* NAME.params.csv */
    FILTERD_PART_FILTERFORMER, /* NAME.filterformer.safetensors */
    FILTERD_PART_VARIATIONAL,  /* NAME.variational.safetensors */
    FILTERD_PARTS
} filterd_part;

/* The bytes of a model's files. data is NULL for a file that does not exist, never for an empty
 * one. */
typedef struct {
    filterd_bytes parts[FILTERD_PARTS];
} filterd_source;

/* ".yaml", ".params.csv" and so on. */
const char *filterd_part_suffix(filterd_part part);

/* Where a part lies, given the path of NAME.yaml. The caller frees it. */
char *filterd_part_path(const char *yaml_path, filterd_part part);

/* NAME, given the path of NAME.yaml. The caller frees it. */
char *filterd_model_name(const char *yaml_path);

/* Reads NAME.yaml and the files beside it. On failure there is nothing to free. */
bool filterd_source_read(const char *yaml_path, filterd_source *out, filterd_error *error);
void filterd_source_free(filterd_source *source);

void filterd_source_hash(const filterd_source *source, char hash[FILTERD_HASH_SIZE]);

/* The model with every engine that it has the parts for, and the source's hash. options may be
 * NULL. yaml_path only names files in errors, whose messages begin with the file and line. */
filterd_model *filterd_model_from_source(const filterd_source *source, const char *yaml_path,
                                         const filterd_model_options *options,
                                         filterd_error *error);

/* Both steps in one. */
filterd_model *filterd_model_load(const char *yaml_path, filterd_error *error);
