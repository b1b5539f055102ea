#include "clients/filterctl/variational/eval.h"

#include "clients/filterctl/variational/collect.h"
#include "clients/filterctl/variational/comparison.h"
#include "proto/model/load.h"
#include "proto/text/json.h"
#include "proto/weights/weights.h"

static tensors *read_weights(const char *yaml_path, filterd_error *error)
{
    filterd_source source;
    if (!filterd_source_read(yaml_path, &source, error))
        return NULL;
    const filterd_bytes *file = &source.parts[FILTERD_PART_VARIATIONAL];
    tensors *weights = filterd_weights_decode(file->data, file->size, error);
    filterd_source_free(&source);
    return weights;
}

bool variational_command_eval(const filterd_model *model, const char *yaml_path,
                              const filterd_series *streams, size_t count, size_t skip, bool json,
                              filterd_bytes *out, filterd_error *error)
{
    tensors *weights = read_weights(yaml_path, error);
    if (!weights)
        return false;
    variational_recording recording;
    variational_comparison result;
    size_t refused;
    bool ok = variational_collect(model, streams, count, &recording, &refused, error) &&
              variational_compare(weights, &recording, skip, &result, error);
    if (ok && json) {
        filterd_json_raw(out, ",\"held_out\":");
        variational_comparison_json(&result, out);
    } else if (ok) {
        variational_comparison_text(&result, out);
    }
    variational_recording_free(&recording);
    tensors_free(weights);
    return ok;
}
