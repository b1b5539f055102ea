/* NAME.params.csv: a `key` column, then one for each parameter that streams have of their own. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/model/spec.h"

/* Fills in the spec's own_params. The error has a line but no file. */
bool filterd_params_read(filterd_spec *spec, const void *text, size_t size, filterd_error *error);

/* Appends a table whose columns are among the spec's parameters. */
void filterd_params_write(const filterd_spec *spec, const filterd_param_table *own,
                          filterd_bytes *out);
