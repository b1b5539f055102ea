#include "proto/model/load.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "core/base/memory.h"
#include "core/filterformer/filterformer.h"
#include "core/variational/engine.h"
#include "core/variational/settings.h"
#include "proto/model/params_csv.h"
#include "proto/model/spec_yaml.h"
#include "proto/model/typos.h"
#include "proto/text/file.h"
#include "proto/weights/weights.h"

static const struct {
    const char *suffix;
    size_t limit; /* bytes */
} parts[FILTERD_PARTS] = {
    [FILTERD_PART_YAML] = {".yaml", 4 << 20},          /* 64 states, every entry a long formula */
    [FILTERD_PART_PARAMS] = {".params.csv", 48 << 20}, /* about a million streams */
    [FILTERD_PART_FILTERFORMER] = {".filterformer.safetensors", 256 << 20},
    [FILTERD_PART_VARIATIONAL] = {".variational.safetensors", 256 << 20},
};

const char *filterd_part_suffix(filterd_part part)
{
    return parts[part].suffix;
}

/* The length without .yaml or .yml. */
static size_t stem_length(const char *path)
{
    const char *dot = strrchr(path, '.');
    bool known = dot && (strcasecmp(dot, ".yaml") == 0 || strcasecmp(dot, ".yml") == 0);
    return known ? (size_t)(dot - path) : strlen(path);
}

char *filterd_part_path(const char *yaml_path, filterd_part part)
{
    if (part == FILTERD_PART_YAML)
        return memory_strdup(yaml_path);
    size_t stem = stem_length(yaml_path), size = stem + strlen(parts[part].suffix) + 1;
    char *path = memory_new(size, 1);
    snprintf(path, size, "%.*s%s", (int)stem, yaml_path, parts[part].suffix);
    return path;
}

char *filterd_model_name(const char *yaml_path)
{
    const char *slash = strrchr(yaml_path, '/');
    char *name = memory_strdup(slash ? slash + 1 : yaml_path);
    name[stem_length(name)] = 0;
    return name;
}

bool filterd_source_read(const char *yaml_path, filterd_source *out, filterd_error *error)
{
    *out = (filterd_source){0};
    for (filterd_part part = 0; part < FILTERD_PARTS; part++) {
        char *path = filterd_part_path(yaml_path, part);
        bool ok = filterd_file_read(path, parts[part].limit, &out->parts[part], error) ||
                  (errno == ENOENT && part != FILTERD_PART_YAML);
        free(path);
        if (!ok) {
            filterd_source_free(out);
            return false;
        }
    }
    return true;
}

void filterd_source_free(filterd_source *source)
{
    for (filterd_part part = 0; part < FILTERD_PARTS; part++)
        filterd_bytes_free(&source->parts[part]);
    *source = (filterd_source){0};
}

void filterd_source_hash(const filterd_source *source, char hash[FILTERD_HASH_SIZE])
{
    /* Absent parts add nothing, so that a new kind of part leaves old hashes as they are. */
    uint64_t sum = 0;
    for (filterd_part part = 0; part < FILTERD_PARTS; part++)
        if (source->parts[part].data)
            sum = XXH64(source->parts[part].data, source->parts[part].size, sum + part);
    snprintf(hash, FILTERD_HASH_SIZE, "%012llx", (unsigned long long)(sum >> 16));
}

static void locate(filterd_error *error, const char *yaml_path, filterd_part part)
{
    char *path = filterd_part_path(yaml_path, part);
    filterd_error_locate(error, path);
    free(path);
}

typedef bool attacher(filterd_model *model, const tensors *weights, filterd_error *error);

static bool variational_attach(filterd_model *model, const tensors *weights, filterd_error *error)
{
    filter *engine;
    if (!variational_load(weights, filterd_model_describe(model), &engine, error))
        return false;
    filter_attach(model, FILTERD_VARIATIONAL, engine);
    return true;
}

static bool attach_part(filterd_model *model, const filterd_source *source, filterd_part part,
                        attacher *attach, const char *yaml_path, filterd_error *error)
{
    const filterd_bytes *file = &source->parts[part];
    if (!file->data)
        return true;
    tensors *weights = filterd_weights_decode(file->data, file->size, error);
    bool attached = weights && attach(model, weights, error);
    tensors_free(weights);
    if (!attached)
        locate(error, yaml_path, part);
    return attached;
}

static bool engines_attach(filterd_model *model, const filterd_source *source,
                           const char *yaml_path, filterd_error *error)
{
    const filterd_spec *spec = filterd_model_describe(model)->spec;
    variational_settings unused;
    if (!filterformer_check_settings(spec, error) ||
        !variational_settings_read(spec, &unused, error)) {
        filterd_error_locate(error, yaml_path);
        return false;
    }
    return attach_part(model, source, FILTERD_PART_FILTERFORMER, filterformer_attach, yaml_path,
                       error) &&
           attach_part(model, source, FILTERD_PART_VARIATIONAL, variational_attach, yaml_path,
                       error);
}

/* A refused line may hold a pasted look-alike, such as a typographic minus. If so, say that. */
static void blame_typos(const filterd_bytes *yaml, filterd_error *error)
{
    if (error)
        typos_blame_character((const char *)yaml->data, yaml->size, error->line, error->line,
                              error);
}

filterd_model *filterd_model_from_source(const filterd_source *source, const char *yaml_path,
                                         const filterd_model_options *options, filterd_error *error)
{
    const filterd_bytes *yaml = &source->parts[FILTERD_PART_YAML];
    const filterd_bytes *own = &source->parts[FILTERD_PART_PARAMS];
    filterd_spec *spec = filterd_spec_read(yaml->data, yaml->size, error);
    if (!spec || (own->data && !filterd_params_read(spec, own->data, own->size, error))) {
        if (!spec)
            blame_typos(yaml, error);
        locate(error, yaml_path, spec ? FILTERD_PART_PARAMS : FILTERD_PART_YAML);
        filterd_spec_release(spec);
        return NULL;
    }

    char hash[FILTERD_HASH_SIZE];
    filterd_source_hash(source, hash);
    filterd_model_options chosen = options ? *options : (filterd_model_options){0};
    chosen.hash = chosen.hash ? chosen.hash : hash;
    filterd_model *model = filterd_model_new(spec, &chosen, error);
    filterd_spec_release(spec);
    if (!model) {
        blame_typos(yaml, error);
        locate(error, yaml_path, FILTERD_PART_YAML);
    } else if (!engines_attach(model, source, yaml_path, error)) {
        filterd_model_release(model);
        model = NULL;
    }
    return model;
}

filterd_model *filterd_model_load(const char *yaml_path, filterd_error *error)
{
    filterd_source source;
    if (!filterd_source_read(yaml_path, &source, error))
        return NULL;
    filterd_model *model = filterd_model_from_source(&source, yaml_path, NULL, error);
    filterd_source_free(&source);
    return model;
}
