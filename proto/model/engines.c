#include "proto/model/engines.h"

bool engines_attach(filterd_model *model, const filterd_source *source, const char *yaml_path,
                    filterd_error *error)
{
    (void)model;
    (void)source;
    (void)yaml_path;
    (void)error;
    return true;
}
