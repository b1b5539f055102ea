#include "daemon/web/body.h"

#include <stdlib.h>
#include <strings.h>
#include <zlib.h>

#include "core/base/memory.h"

#define GZIP_WINDOW (MAX_WBITS + 16) /* zlib's way to ask for the gzip format */

struct http_body {
    size_t limit;
    filterd_bytes sent, inflated;
    bool gzip, inflated_all;
    z_stream inflater;
    size_t taken; /* of `sent`, by the inflater */
};

http_body *body_new(size_t limit)
{
    http_body *self = memory_new(1, sizeof *self);
    self->limit = limit;
    return self;
}

void body_free(http_body *self)
{
    if (self->gzip)
        inflateEnd(&self->inflater);
    filterd_bytes_free(&self->sent);
    filterd_bytes_free(&self->inflated);
    free(self);
}

rpc_code body_set_encoding(http_body *self, const char *encoding, filterd_error *error)
{
    if (!encoding || strcasecmp(encoding, "identity") == 0)
        return RPC_OK;
    if (strcasecmp(encoding, "gzip") != 0)
        return rpc_fail(error, RPC_UNSUPPORTED, "Content-Encoding must be gzip or identity");
    self->gzip = inflateInit2(&self->inflater, GZIP_WINDOW) == Z_OK;
    return self->gzip ? RPC_OK : rpc_fail(error, RPC_MEMORY, "out of memory");
}

static rpc_code too_large(const http_body *self, filterd_error *error)
{
    return rpc_fail(error, RPC_LIMIT, "the body is larger than max_body, %zu bytes", self->limit);
}

rpc_code body_add(http_body *self, const void *data, size_t size, filterd_error *error)
{
    if (self->sent.size + size > self->limit)
        return too_large(self, error);
    filterd_bytes_append(&self->sent, data, size);
    return self->sent.failed ? rpc_fail(error, RPC_MEMORY, "out of memory") : RPC_OK;
}

rpc_code body_decode(http_body *self, size_t most, filterd_error *error)
{
    if (body_text(self))
        return RPC_OK;
    z_stream *zip = &self->inflater;
    size_t left = self->sent.size - self->taken, offered = left < most ? left : most;
    zip->next_in = offered ? self->sent.data + self->taken : NULL;
    zip->avail_in = (uInt)offered;
    zip->next_out = filterd_bytes_reserve(&self->inflated, most);
    zip->avail_out = (uInt)most;
    if (!zip->next_out)
        return rpc_fail(error, RPC_MEMORY, "out of memory");
    int status = inflate(zip, Z_NO_FLUSH);
    self->taken += offered - zip->avail_in;
    self->inflated.size += most - zip->avail_out;
    if (self->inflated.size > self->limit)
        return too_large(self, error);
    if (status == Z_STREAM_END) { /* of one member; others may follow it */
        self->inflated_all = self->taken == self->sent.size;
        status = inflateReset(zip);
    }
    if (status == Z_OK)
        return RPC_OK;
    return rpc_fail(error, RPC_MALFORMED,
                    status == Z_BUF_ERROR ? "the gzip body ends too soon"
                                          : "the body is not valid gzip");
}

const filterd_bytes *body_text(const http_body *self)
{
    return !self->gzip ? &self->sent : self->inflated_all ? &self->inflated : NULL;
}

size_t body_held(const http_body *self)
{
    return self->sent.size + self->inflated.size;
}
