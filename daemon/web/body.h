/* The body of a POST. It is kept as it arrives, and then decoded in pieces. */
#pragma once

#include "core/base/bytes.h"
#include "proto/rpc/errors.h"

typedef struct http_body http_body;

/* `limit` bounds its bytes, both as sent and as decoded. */
http_body *body_new(size_t limit);
void body_free(http_body *self);

/* Each of the next three fails with RPC_UNSUPPORTED, RPC_LIMIT, RPC_MALFORMED or RPC_MEMORY. */

/* Takes the Content-Encoding header, or NULL. */
rpc_code body_set_encoding(http_body *self, const char *encoding, filterd_error *error);

rpc_code body_add(http_body *self, const void *data, size_t size, filterd_error *error);

/* Once all has been added: decodes about `most` more bytes. */
rpc_code body_decode(http_body *self, size_t most, filterd_error *error);

/* NULL until all is decoded. */
const filterd_bytes *body_text(const http_body *self);

/* How many bytes it holds. */
size_t body_held(const http_body *self);
