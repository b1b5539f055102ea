/* The decoder of HTTP bodies, against what zlib's encoder made. */
#define ZLIB_CONST
#include <zlib.h>

#include "daemon/web/body.h"
#include "tests/unit/harness.h"

#define LINES 300

static filterd_bytes some_text(void)
{
    filterd_bytes text = {0};
    for (int i = 0; i < LINES; i++)
        filterd_bytes_printf(&text, "temp,room=r%d c=%d\n", i % 7, i * i);
    return text;
}

static void append_gzip(filterd_bytes *out, const uint8_t *data, size_t size)
{
    z_stream zip = {.next_in = data, .avail_in = (uInt)size};
    ck_assert_int_eq(deflateInit2(&zip, 6, Z_DEFLATED, MAX_WBITS + 16, 8, 0), Z_OK);
    zip.avail_out = (uInt)deflateBound(&zip, size);
    zip.next_out = filterd_bytes_reserve(out, zip.avail_out);
    ck_assert_int_eq(deflate(&zip, Z_FINISH), Z_STREAM_END);
    out->size += zip.total_out;
    deflateEnd(&zip);
}

/* Adds and decodes in pieces of that size. On success the text must be the expected one. */
static rpc_code decode(const char *encoding, const filterd_bytes *sent, size_t limit, size_t piece,
                       const filterd_bytes *expected)
{
    filterd_error error;
    http_body *body = body_new(limit);
    rpc_code code = body_set_encoding(body, encoding, &error);
    for (size_t at = 0; !code && at < sent->size; at += piece)
        code = body_add(body, sent->data + at, sent->size - at < piece ? sent->size - at : piece,
                        &error);
    while (!code && !body_text(body))
        code = body_decode(body, piece, &error);
    ck_assert_uint_le(body_held(body), 2 * limit + piece);
    if (!code) {
        ck_assert_uint_eq(body_text(body)->size, expected->size);
        ck_assert_mem_eq(body_text(body)->data, expected->data, expected->size);
    }
    body_free(body);
    return code;
}

START_TEST(any_pieces_give_the_text_and_the_limit_is_exact)
{
    filterd_bytes text = some_text(), zipped = {0};
    append_gzip(&zipped, text.data, 1000); /* two members, the first cut inside a line */
    append_gzip(&zipped, text.data + 1000, text.size - 1000);
    for (size_t piece = 1; piece < 2 * text.size; piece = 3 * piece + 1) {
        ck_assert_int_eq(decode(NULL, &text, text.size, piece, &text), RPC_OK);
        ck_assert_int_eq(decode("Identity", &text, text.size - 1, piece, &text), RPC_LIMIT);
        ck_assert_int_eq(decode("GZIP", &zipped, text.size, piece, &text), RPC_OK);
        ck_assert_int_eq(decode("gzip", &zipped, text.size - 1, piece, &text), RPC_LIMIT);
    }
    ck_assert_int_eq(decode("br", &text, text.size, 64, &text), RPC_UNSUPPORTED);
    filterd_bytes_free(&text);
    filterd_bytes_free(&zipped);
}
END_TEST

START_TEST(no_cut_or_flipped_bit_gives_another_text)
{
    const size_t header = 10, limit = 1 << 20; /* the header's time and system have no checksum */
    filterd_bytes text = some_text(), zipped = {0};
    append_gzip(&zipped, text.data, text.size);
    for (size_t at = 0; at < zipped.size; at++) {
        filterd_bytes cut = {.data = zipped.data, .size = at};
        ck_assert_int_eq(decode("gzip", &cut, limit, 4096, &text), RPC_MALFORMED);
        zipped.data[at] ^= 1;
        rpc_code code = decode("gzip", &zipped, limit, 4096, &text);
        ck_assert(code == RPC_MALFORMED || (code == RPC_OK && at < header));
        zipped.data[at] ^= 1;
    }
    filterd_bytes_append(&zipped, "junk", 4);
    ck_assert_int_eq(decode("gzip", &zipped, limit, 4096, &text), RPC_MALFORMED);
    filterd_bytes_free(&text);
    filterd_bytes_free(&zipped);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("http_body");
    TEST_CASE(suite, "decode", any_pieces_give_the_text_and_the_limit_is_exact,
              no_cut_or_flipped_bit_gives_another_text);
    return suite;
}
