/* Gives a new model the learned engines whose weights its source has. */
#pragma once

#include "proto/model/load.h"

/* Also checks the model's training settings. Errors begin with the file that is at fault. */
bool engines_attach(filterd_model *model, const filterd_source *source, const char *yaml_path,
                    filterd_error *error);
