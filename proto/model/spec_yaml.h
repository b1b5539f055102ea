/* NAME.yaml: reading its structure into a spec, and writing fitted values back into its text. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/model/spec.h"

/* The caller releases the spec. On failure NULL, and the error has a line but no file. */
filterd_spec *filterd_spec_read(const void *text, size_t size, filterd_error *error);

/* Appends the text that the spec was read from, with new values for the parameters that differ from
 * `values` (one per parameter). Every other byte stays as it was. */
bool filterd_spec_rewrite(const filterd_spec *spec, const void *text, size_t size,
                          const double *values, filterd_bytes *out, filterd_error *error);
