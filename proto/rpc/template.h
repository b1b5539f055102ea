/* Encodes one model's estimates. Keys and headers are packed once; a tick only fills in numbers. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

typedef struct rpc_template rpc_template;

/* Retains the model. */
rpc_template *rpc_template_new(const filterd_model *model);
void rpc_template_free(rpc_template *form);

/* Appends the estimate's map. Its header is one byte, so adding to that makes room for keys. */
void rpc_template_encode(const rpc_template *form, const char *stream, size_t stream_size,
                         const filterd_estimate *estimate, filterd_bytes *out);

/* The same, for an estimate carried over from the version of the model that has this hash. */
void rpc_template_encode_as(const rpc_template *form, const char *hash, const char *stream,
                            size_t stream_size, const filterd_estimate *estimate,
                            filterd_bytes *out);

/* Appends the `layout` map that describes the model's packed rows. */
void rpc_template_layout(const rpc_template *form, filterd_bytes *out);

/* Appends the names of the flags that are set, as an array. */
void rpc_pack_flags(filterd_bytes *out, uint32_t flags);
