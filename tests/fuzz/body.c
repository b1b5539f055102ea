/* A gzip body of a POST. The size of the pieces never changes the text, or whether there is one. */
#include "daemon/web/body.h"
#include "tests/fuzz/fuzz.h"

#define LIMIT 65536

static http_body *decode(const uint8_t *data, size_t size, size_t piece)
{
    filterd_error error;
    http_body *body = body_new(LIMIT);
    rpc_code code = body_set_encoding(body, "gzip", &error);
    if (!code)
        code = body_add(body, data, size, &error);
    while (!code && !body_text(body))
        code = body_decode(body, piece, &error);
    fuzz_require(body_held(body) <= size + LIMIT + piece);
    return body;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    http_body *whole = decode(data, size, LIMIT), *split = decode(data, size, 1 + size % 97);
    const filterd_bytes *a = body_text(whole), *b = body_text(split);
    fuzz_require(a && b ? a->size == b->size && !memcmp(a->data, b->data, a->size) : a == b);
    body_free(whole);
    body_free(split);
    return 0;
}
