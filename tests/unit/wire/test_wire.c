/* The frame guard against msgpack-c's own reader, and the rules for names. */
#include <math.h>
#include <msgpack.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "proto/rpc/frame.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/packed.h"
#include "proto/rpc/tick.h"
#include "tests/unit/harness.h"

#define ROOMY (1 << 24)

static void pack_random(filterd_bytes *out, rng *random, int depth)
{
    static const char filler[70000];
    static const size_t sizes[] = {0, 1, 2, 4, 8, 15, 16, 31, 32, 255, 256, 65535, 65536};
    size_t size = sizes[rng_below(random, COUNT_OF(sizes))], count = size % 17;
    switch (rng_below(random, depth ? 9 : 6)) {
    case 0:
        pack_nil(out);
        break;
    case 1:
        pack_int(out, (int64_t)rng_bits(random) >> rng_below(random, 64));
        break;
    case 2:
        pack_real(out, rng_normal(random));
        break;
    case 3:
        pack_str(out, filler, size);
        break;
    case 4:
        pack_bin(out, filler, size);
        break;
    case 5: /* a timestamp */
        filterd_bytes_append(out, "\xd6\xff\0\0\0\1", 6);
        break;
    case 6:
        pack_map(out, count);
        for (size_t i = 0; i < 2 * count; i++)
            pack_random(out, random, depth - 1);
        break;
    default:
        pack_array(out, count);
        for (size_t i = 0; i < count; i++)
            pack_random(out, random, depth - 1);
    }
}

static rpc_frame_status scan(const void *data, size_t size, size_t max_size, size_t max_depth)
{
    return rpc_frame_scan(&(rpc_scanner){0}, data, size, max_size, max_depth, &(size_t){0});
}

START_TEST(a_frame_ends_at_its_last_byte_however_it_arrives)
{
    rng random = rng_new(1, 0);
    rpc_scanner scanner = {0};
    filterd_bytes frame = {0};
    for (int i = 0; i < 300; i++) {
        frame.size = 0;
        pack_random(&frame, &random, 2);
        size_t size = frame.size, found = 0;
        pack_nil(&frame);
        bool partial = true;
        for (size_t had = 0; had < size; had += 1 + rng_below(&random, 1 + had / 64))
            partial &=
                rpc_frame_scan(&scanner, frame.data, had, size, 2, &found) == RPC_FRAME_PARTIAL;
        ck_assert(partial);
        ck_assert_int_eq(rpc_frame_scan(&scanner, frame.data, frame.size, size, 2, &found),
                         RPC_FRAME_COMPLETE);
        ck_assert_uint_eq(found, size);
        ck_assert_int_eq(scan(frame.data, size, size - 1, 2), RPC_FRAME_TOO_LARGE);
    }
    filterd_bytes_free(&frame);
}
END_TEST

START_TEST(random_bytes_are_measured_as_msgpack_reads_them)
{
    rng random = rng_new(2, 0);
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    size_t complete = 0, agreed = 0;
    for (int i = 0; i < 100000; i++) {
        uint8_t data[48];
        for (size_t k = 0; k < sizeof data; k++)
            data[k] = rng_below(&random, 2) ? (uint8_t)rng_bits(&random) : 0;
        size_t size, offset = 0;
        if (rpc_frame_scan(&(rpc_scanner){0}, data, sizeof data, ROOMY, RPC_MAX_DEPTH, &size))
            continue;
        msgpack_object object;
        msgpack_zone_clear(zone);
        complete++;
        agreed +=
            msgpack_unpack((char *)data, sizeof data, &offset, zone, &object) > 0 && offset == size;
    }
    msgpack_zone_free(zone);
    ck_assert_uint_gt(complete, 50000);
    ck_assert_uint_eq(agreed, complete);
}
END_TEST

START_TEST(a_claim_past_a_limit_is_refused_from_its_header)
{
    ck_assert_int_eq(scan("\xdd\xff\xff\xff\xff", 5, ROOMY, 8), RPC_FRAME_TOO_LARGE);
    ck_assert_int_eq(scan("\xdf\xff\xff\xff\xff", 5, SIZE_MAX, 8), RPC_FRAME_TOO_LARGE);
    ck_assert_int_eq(scan("\xdb\x01\0\0\0", 5, ROOMY, 8), RPC_FRAME_TOO_LARGE);
    ck_assert_int_eq(scan("\x91\x91\x90", 3, ROOMY, 3), RPC_FRAME_COMPLETE);
    ck_assert_int_eq(scan("\x91\x91\x90", 3, ROOMY, 2), RPC_FRAME_TOO_DEEP);
    ck_assert_int_eq(scan("\x91\xc1", 2, ROOMY, 2), RPC_FRAME_MALFORMED);
}
END_TEST

static int64_t any_width(rng *random)
{
    return (int64_t)rng_bits(random) >> rng_below(random, 64);
}

static void pack_tick(filterd_bytes *out, rng *random)
{
    size_t id = rng_below(random, 3), values = rng_below(random, 5);
    pack_notification(out, "tick", id ? 4 : 3);
    pack_str(out, "model.a.rather.long.key.of.many.tokens", rng_below(random, 39));
    pack_int(out, any_width(random));
    pack_array(out, values);
    for (size_t i = 0; i < values; i++) {
        if (rng_below(random, 2))
            pack_int(out, any_width(random));
        else
            pack_real(out, rng_below(random, 4) ? rng_normal(random) : NAN);
    }
    if (id == 2) {
        pack_array(out, 2);
        pack_text(out, "feed");
    }
    if (id)
        pack_int(out, any_width(random));
}

static bool same_id(const msgpack_object *id, const rpc_plain_tick *tick)
{
    if (!id || !tick->source)
        return !id && !tick->source;
    msgpack_object_str source = {0};
    int64_t number;
    if (id->type == MSGPACK_OBJECT_ARRAY && unpack_str(id->via.array.ptr, &source))
        id = id->via.array.ptr + 1;
    return unpack_int(id, &number) && number == tick->id && source.size == tick->source_size &&
           (!source.size || source.ptr == tick->source);
}

static bool same_tick(msgpack_object_array params, const rpc_plain_tick *tick)
{
    int64_t t = RPC_NOW;
    unpack_int(&params.ptr[1], &t);
    bool same = params.ptr[0].via.str.size == tick->stream_size &&
                (!tick->stream_size || params.ptr[0].via.str.ptr == tick->stream) && t == tick->t &&
                params.ptr[2].via.array.size == tick->value_count;
    for (size_t i = 0; same && i < tick->value_count; i++) {
        double value;
        same = unpack_real(&params.ptr[2].via.array.ptr[i], &value) &&
               (value == tick->values[i] || (isnan(value) && isnan(tick->values[i])));
    }
    return same && same_id(unpack_param(params, 3), tick);
}

START_TEST(the_short_cut_reads_ticks_as_msgpack_does)
{
    rng random = rng_new(4, 0);
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    filterd_bytes frame = {0};
    size_t wrong = 0;
    for (int i = 0; i < 50000; i++) {
        frame.size = 0;
        pack_tick(&frame, &random);
        rpc_plain_tick tick;
        wrong += rpc_tick_read(frame.data, rng_below(&random, frame.size), &tick) != 0;
        if (i % 2)
            frame.data[rng_below(&random, frame.size)] = (uint8_t)rng_bits(&random);
        size_t size = rpc_tick_read(frame.data, frame.size, &tick);
        rpc_message message;
        if (size)
            wrong += !rpc_message_read(zone, frame.data, size, &message) ||
                     !same_tick(message.params, &tick);
        wrong += i % 2 == 0 && size != frame.size;
    }
    filterd_bytes_free(&frame);
    msgpack_zone_free(zone);
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

START_TEST(patterns_match_whole_tokens)
{
    ck_assert(names_match(">", "a.b") && names_match("a.>", "a.b.c") && names_match("*.*", "a.b"));
    ck_assert(names_match("a.*.c", "a.bb.c") && names_match("a.b", "a.b"));
    ck_assert(!names_match("a.b.>", "a.b") && !names_match("a.b.*", "a.b"));
    ck_assert(!names_match("a.*", "a.b.c") && !names_match("a.b", "a.bc"));
    ck_assert(!names_match("a.bc", "a.b") && !names_match("*", "a.b"));
}
END_TEST

START_TEST(a_quote_is_printable_whatever_it_quotes)
{
    rng random = rng_new(3, 0);
    char text[200], quoted[NAMES_QUOTE_SIZE];
    for (size_t size = 0; size < sizeof text; size++) {
        for (size_t k = 0; k < size; k++)
            text[k] = (char)rng_bits(&random);
        names_quote(text, size, quoted);
        ck_assert(names_printable(quoted, strlen(quoted)));
    }
    ck_assert_str_eq(names_quote("\xc3\xa9\n\xc3", 4, quoted), "\xc3\xa9\\x0a\\xc3");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("wire");
    TEST_CASE(suite, "frames", a_frame_ends_at_its_last_byte_however_it_arrives,
              random_bytes_are_measured_as_msgpack_reads_them,
              a_claim_past_a_limit_is_refused_from_its_header,
              the_short_cut_reads_ticks_as_msgpack_does);
    TEST_CASE(suite, "names", patterns_match_whole_tokens, a_quote_is_printable_whatever_it_quotes);
    return suite;
}
