/* Estimates as line protocol. docs/line-protocol.md names the tags and fields. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

/* Appends a line for each engine that ran, or one without an engine if none did. */
void line_write_estimate(filterd_bytes *out, const filterd_model_info *info, const char *stream,
                         const filterd_estimate *estimate);
