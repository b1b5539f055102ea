#include "proto/model/engines.h"

#include <stdlib.h>

#include "core/filterformer/filterformer.h"
#include "core/variational/engine.h"
#include "core/variational/settings.h"
#include "proto/weights/weights.h"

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
    if (!attached) {
        char *path = filterd_part_path(yaml_path, part);
        filterd_error_locate(error, path);
        free(path);
    }
    return attached;
}

bool engines_attach(filterd_model *model, const filterd_source *source, const char *yaml_path,
                    filterd_error *error)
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
