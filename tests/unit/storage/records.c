#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "proto/journal/record.h"
#include "proto/weights/weights.h"
#include "tests/unit/harness.h"

static const filterd_model_info ONE = {.hash = "0123456789ab", .fields = 1};
static const filterd_model_info THREE = {.hash = "ffffffffffff", .fields = 3};

static journal_decoder decoder_of(const journal_encoder *encoder)
{
    journal_decoder decoder = {0};
    journal_decoder_begin(&decoder,
                          &(journal_block){.payload = encoder->bytes.data + JOURNAL_HEADER_SIZE,
                                           .size = encoder->bytes.size - JOURNAL_HEADER_SIZE});
    return decoder;
}

static stream_record next_record(journal_decoder *decoder, stream_record_kind kind, size_t stream)
{
    stream_record record;
    ck_assert(journal_decode(decoder, &record));
    ck_assert_int_eq(record.kind, kind);
    ck_assert_uint_eq(record.stream, stream);
    return record;
}

START_TEST(extreme_times_ids_and_values_come_back)
{
    const int64_t extremes[] = {INT64_MAX, INT64_MIN, 0, -1, INT64_MAX, 1700000000000000001};
    const double values[] = {-0.0, NAN, 5e-324};
    journal_encoder encoder = {0};
    journal_mark mark = {0};
    journal_encoder_begin(&encoder);
    for (size_t i = 0; i < COUNT_OF(extremes); i++)
        journal_encode_tick(&encoder, &(journal_subject){&mark, "m.a", &THREE}, extremes[i], values,
                            i % 3 ? &(stream_id){"a\0b", i % 3 == 1 ? 3 : 0, ~extremes[i]} : NULL);

    journal_decoder decoder = decoder_of(&encoder);
    ck_assert_str_eq(next_record(&decoder, STREAM_NAMED, 0).name, "m.a");
    for (size_t i = 0; i < COUNT_OF(extremes); i++) {
        stream_record tick = next_record(&decoder, STREAM_TICK, 0);
        ck_assert_int_eq(tick.t, extremes[i]);
        ck_assert_mem_eq(tick.values, values, sizeof values);
        ck_assert_int_eq(tick.has_id, i % 3 != 0);
        ck_assert(!tick.has_id || tick.id.number == ~extremes[i]);
        ck_assert_uint_eq(tick.id.source_size, i % 3 == 1 ? 3 : 0);
    }
    ck_assert(decoder.in.size == 0 && !decoder.in.failed);
    journal_decoder_free(&decoder);
    filterd_bytes_free(&encoder.bytes);
}
END_TEST

START_TEST(each_block_names_its_streams_anew)
{
    journal_encoder encoder = {0};
    journal_mark a = {0}, b = {0};
    journal_encoder_begin(&encoder);
    journal_encode_change(&encoder, &(journal_subject){&a, "m.a", &ONE},
                          &(stream_record){.kind = STREAM_RESET});
    journal_encoder_begin(&encoder);
    ck_assert(journal_encoder_is_empty(&encoder));
    journal_encode_change(&encoder, &(journal_subject){&b, "m.b", &ONE},
                          &(stream_record){.kind = STREAM_RESET});
    journal_encode_change(&encoder, &(journal_subject){&a, "m.a", &ONE},
                          &(stream_record){.kind = STREAM_RESET});
    journal_encode_change(&encoder, &(journal_subject){&b, "m.b", &THREE},
                          &(stream_record){.kind = STREAM_NAMED});
    journal_encode_change(&encoder, &(journal_subject){&b, "m.b", &THREE},
                          &(stream_record){.kind = STREAM_REMOVAL});

    journal_decoder decoder = decoder_of(&encoder);
    ck_assert_str_eq(next_record(&decoder, STREAM_NAMED, 0).hash, ONE.hash);
    next_record(&decoder, STREAM_RESET, 0);
    ck_assert_str_eq(next_record(&decoder, STREAM_NAMED, 1).name, "m.a");
    next_record(&decoder, STREAM_RESET, 1);
    ck_assert_str_eq(next_record(&decoder, STREAM_NAMED, 2).hash, THREE.hash);
    ck_assert_uint_eq(next_record(&decoder, STREAM_REMOVAL, 2).fields, 3);
    journal_decoder_free(&decoder);
    filterd_bytes_free(&encoder.bytes);
}
END_TEST

START_TEST(a_steady_tick_is_small)
{
    journal_encoder encoder = {0};
    journal_mark mark = {0};
    journal_encoder_begin(&encoder);
    for (int64_t i = 0; i < 1000; i++)
        journal_encode_tick(&encoder, &(journal_subject){&mark, "temp.hall", &ONE},
                            1700000000000000000 + i * 1000000, &(double){1}, NULL);
    ck_assert_uint_lt(encoder.bytes.size, 14000);
    filterd_bytes_free(&encoder.bytes);
}
END_TEST

START_TEST(a_block_is_valid_in_one_place_only)
{
    uint8_t header[JOURNAL_HEADER_SIZE];
    journal_block block = {JOURNAL_BLOCK_RECORDS, 96, 5, 3, 0, (const uint8_t *)"abc", 0}, read;
    journal_block_write_header(&block, header);
    ck_assert(journal_block_read_header(header, 96, &read, NULL));
    ck_assert_uint_eq(journal_block_end(&read), 96 + JOURNAL_HEADER_SIZE + 3);
    ck_assert(!journal_block_read_header(header, 0, &read, NULL));
}
END_TEST

START_TEST(the_quietest_source_is_forgotten)
{
    stream_ids ids = {0}, loaded = {0};
    const stream_id bare = {NULL, 0, 7};
    for (int i = 0; i < STREAM_MAX_SOURCES; i++) {
        char name[16];
        stream_id id = {name, (size_t)snprintf(name, sizeof name, "%d", i), i};
        ck_assert(stream_ids_set(&ids, &bare) && stream_ids_set(&ids, &id));
    }
    filterd_bytes saved = {0};
    stream_ids_save(&ids, &saved);
    ck_assert(stream_ids_load(&loaded, &(bytes_reader){saved.data, saved.size, false}));
    ck_assert_uint_eq(loaded.count, STREAM_MAX_SOURCES);
    ck_assert_int_eq(stream_ids_find(&loaded, &bare)->last, 7);
    ck_assert_int_eq(stream_ids_find(&loaded, &(stream_id){"1", 1, 0})->last, 1);
    ck_assert_ptr_null(stream_ids_find(&loaded, &(stream_id){"0", 1, 0}));
    stream_ids_free(&ids);
    stream_ids_free(&loaded);
    filterd_bytes_free(&saved);
}
END_TEST

START_TEST(every_flipped_bit_in_weights_is_detected)
{
    tensors *set = tensors_new();
    double *numbers = tensors_add(set, "w", TENSOR_F64, 2, (size_t[]){4, 5}, NULL);
    rng random = rng_new(1, 0);
    for (size_t i = 0; i < 20; i++)
        numbers[i] = rng_normal(&random);
    tensors_add_note(set, "note", "text");
    filterd_bytes file = {0};
    filterd_error error;
    ck_assert(filterd_weights_encode(set, &file));
    tensors_free(set);
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        file.data[bit / 8] ^= 1 << bit % 8;
        ck_assert_ptr_null(filterd_weights_decode(file.data, file.size, &error));
        file.data[bit / 8] ^= 1 << bit % 8;
    }
    set = filterd_weights_decode(file.data, file.size, &error);
    ck_assert_ptr_nonnull(set);
    tensors_free(set);
    filterd_bytes_free(&file);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("journal records");
    TEST_CASE(suite, "records", extreme_times_ids_and_values_come_back,
              each_block_names_its_streams_anew, a_steady_tick_is_small,
              a_block_is_valid_in_one_place_only, the_quietest_source_is_forgotten,
              every_flipped_bit_in_weights_is_detected);
    return suite;
}
