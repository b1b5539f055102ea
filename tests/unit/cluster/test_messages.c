/* The cluster's messages: layouts against bytes written out by hand, round trips, and damage. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/cluster/fragments.h"
#include "proto/cluster/heartbeat.h"
#include "proto/cluster/log_batch.h"
#include "proto/cluster/report.h"
#include "tests/unit/harness.h"

#define BYTES(text) ((bytes_reader){(const uint8_t *)(text), sizeof(text) - 1, false})
#define U64(low) low "\0\0\0\0\0\0\0"
#define ONE "\0\0\0\0\0\0\xf0\x3f" /* as a double */

static const wire_model walk = {"walk", "0123456789ab", 7, 99, true};
static const size_t one_value[] = {sizeof(double)};

static void require_bytes(bytes_reader got, bytes_reader expected)
{
    ck_assert_uint_eq(got.size, expected.size);
    ck_assert_mem_eq(got.data, expected.data, got.size);
}

/* In a block of exactly that size, so that the sanitizer sees a read past its end. */
static bytes_reader copy_of(const filterd_bytes *message, size_t size)
{
    return (bytes_reader){memcpy(malloc(size + !size), message->data, size), size, false};
}

static void add_tick(log_batch_writer *writer, const char *name, int64_t t, const char *source)
{
    double value = (double)t;
    wire_tick tick = {
        .stream = name, .stream_size = strlen(name), .t = t, .values = &value, .value_count = 1};
    if (source) {
        tick.flags = TICK_HAS_ID;
        tick.source = source;
        tick.source_size = strlen(source);
        tick.id = t;
    }
    log_batch_add_tick(writer, &tick, wire_digest(name, strlen(name)));
}

static filterd_bytes sample_batch(void)
{
    log_batch_writer writer = {0};
    add_tick(&writer, "m.a", 1, NULL);
    add_tick(&writer, "m.a", 1, "s");
    log_batch_add(
        &writer,
        &(wire_record){.kind = RECORD_QUERY, .number = 5, .text = "get", .blob = BYTES("\x90")});
    log_batch_add(&writer, &(wire_record){.kind = RECORD_SWEEP});
    filterd_bytes message = log_batch_finish(&writer, (log_batch_head){0, 0, 9, 8, 7, 6});
    log_batch_writer_free(&writer);
    return message;
}

START_TEST(a_batch_has_the_stored_layout)
{
    filterd_bytes message = sample_batch();
    /* clang-format off */
    require_bytes(wire_reader(&message), BYTES(
        "\2\0\0\0" "\x51\0\0\0" U64("\x09") U64("\x08") U64("\7") U64("\6")
        "\1\0\3\0\1\0" U64("\1") "m.a" ONE
        "\6\1\0\0" U64("\1") ONE "\1\0\0\0s" U64("\1")
        "\2" U64("\5") "\4\0\0\0get\0" "\1\0\0\0\x90"
        "\5"));
    /* clang-format on */
    filterd_bytes_free(&message);
}
END_TEST

START_TEST(only_a_batch_that_names_a_due_stream_has_format_3)
{
    log_batch_writer writer = {0};
    log_batch_add(&writer, &(wire_record){.kind = RECORD_DUE, .text = "m.a"});
    filterd_bytes due = log_batch_finish(&writer, (log_batch_head){0, 0, 9, 8, 7, 6});
    /* clang-format off */
    require_bytes(wire_reader(&due), BYTES(
        "\3\0\0\0" "\x09\0\0\0" U64("\x09") U64("\x08") U64("\7") U64("\6")
        "\x08" "\4\0\0\0m.a\0"));
    /* clang-format on */
    filterd_bytes next = log_batch_finish(&writer, (log_batch_head){0});
    ck_assert_uint_eq(next.data[0], 2);
    filterd_bytes_free(&due);
    filterd_bytes_free(&next);
    log_batch_writer_free(&writer);
}
END_TEST

START_TEST(ticks_come_back_past_the_names_that_a_batch_can_shorten)
{
    enum {
        NAMES = WIRE_MAX_NAMES + 200,
        TICKS = 3 * NAMES
    };
    log_batch_writer writer = {0};
    char name[16];
    for (int round = 0; round < 2; round++) { /* the second finds the first's guesses */
        for (int i = 0; i < TICKS; i++) {
            snprintf(name, sizeof name, "walk.%d", (i + round) % NAMES);
            add_tick(&writer, name, i, i % 3 ? NULL : "source");
        }
        log_batch_add_model(&writer, &walk);
        filterd_bytes message = log_batch_finish(&writer, (log_batch_head){0});
        log_batch_reader reader;
        ck_assert_int_eq(log_batch_open(&reader, wire_reader(&message)), LOG_BATCH_READABLE);
        int count = 0;
        for (wire_record record; log_batch_next(&reader, &record); count++) {
            const wire_tick *tick = &record.tick;
            size_t size = (size_t)snprintf(name, sizeof name, "walk.%d", (count + round) % NAMES);
            ck_assert(tick->stream_size == size && !memcmp(tick->stream, name, size));
            double value;
            memcpy(&value, tick->values, sizeof value);
            ck_assert(tick->t == count && value == count && tick->value_count == 1);
            ck_assert(count % 3 ? !tick->flags : tick->id == count && tick->source_size == 6);
        }
        ck_assert(count == TICKS && !reader.records.failed);
        wire_model model;
        ck_assert(wire_read_model(&reader.models, &model) && model.revision == walk.revision);
        ck_assert_str_eq(model.hash, walk.hash);
        filterd_bytes_free(&message);
    }
    log_batch_writer_free(&writer);
}
END_TEST

static size_t count_records(bytes_reader message, bool *failed)
{
    log_batch_reader reader;
    size_t count = 0;
    ck_assert_int_eq(log_batch_open(&reader, message), LOG_BATCH_READABLE);
    for (wire_record record; log_batch_next(&reader, &record);)
        count++;
    *failed = reader.records.failed;
    return count;
}

START_TEST(a_cut_batch_gives_only_whole_records)
{
    static const size_t ends[] = {0, 25, 58, 80, 81};
    filterd_bytes message = sample_batch();
    for (size_t size = 0, whole = 0; size <= ends[4]; size++) {
        whole += size == ends[whole + 1];
        log_batch_reader reader;
        bytes_reader cut = copy_of(&message, sizeof(log_batch_head) + size);
        ck_assert((log_batch_open(&reader, cut) == LOG_BATCH_MALFORMED) == (size < ends[4]));
        ((log_batch_head *)cut.data)->records_size = (uint32_t)size;
        bool failed;
        ck_assert_uint_eq(count_records(cut, &failed), whole);
        ck_assert(failed == (size != ends[whole]));
        free((void *)cut.data);
    }
    filterd_bytes_free(&message);
}
END_TEST

START_TEST(a_batch_is_told_from_other_messages)
{
    filterd_bytes message = sample_batch();
    log_batch_reader reader;
    const log_batch_status expected[] = {LOG_BATCH_MALFORMED, LOG_BATCH_READABLE,
                                         LOG_BATCH_READABLE, LOG_BATCH_READABLE,
                                         LOG_BATCH_LATER_FORMAT};
    for (uint8_t format = 0; format < 5; format++) {
        message.data[0] = format;
        ck_assert_int_eq(log_batch_open(&reader, wire_reader(&message)), expected[format]);
    }
    ck_assert_int_eq(
        log_batch_open(&reader, BYTES("{\"a stranger's\": \"message, longer than a head\"}")),
        LOG_BATCH_MALFORMED);
    log_batch_head filler = log_batch_filler(7);
    bytes_reader stored = BYTES(U64("\0") U64("\0") U64("\7") U64("\0") U64("\0"));
    ck_assert_mem_eq(&filler, stored.data, sizeof filler);
    ck_assert_int_eq(log_batch_open(&reader, stored), LOG_BATCH_FILLER);
    message.data[0] = 2;
    bool failed;
    message.data[sizeof(log_batch_head) + 25 + 2] = 1; /* the short tick names no earlier one */
    ck_assert(count_records(wire_reader(&message), &failed) == 1 && failed);
    message.data[sizeof(log_batch_head)] = RECORD_DUE + 1;
    ck_assert(count_records(wire_reader(&message), &failed) == 0 && failed);
    filterd_bytes_free(&message);
}
END_TEST

static report_item estimate_of(const char *name, uint64_t seq, uint64_t alarms)
{
    return (report_item){.estimate = {.kind = REPORT_ESTIMATE,
                                      .engines = 1,
                                      .name_size = (uint16_t)strlen(name),
                                      .seq = seq,
                                      .alarms = alarms,
                                      .t = (int64_t)seq},
                         .stream = name,
                         .data = BYTES(ONE)};
}

static filterd_bytes report_of(const report_item *items, size_t count)
{
    report_writer writer = {0};
    report_begin(&writer);
    for (size_t i = 0; i < count; i++)
        report_add(&writer, &items[i]);
    report_finish(&writer, (report_head){.partition = 3, .position = 9, .previous = 8, .batch = 7},
                  BYTES(""));
    return writer.parcel;
}

static void open_report(report_reader *reader, bytes_reader in)
{
    ck_assert(report_open(reader, &in) && !in.size);
    reader->values_sizes = one_value;
    reader->model_count = 1;
}

static filterd_bytes sample_report(void)
{
    const char *name = "m.a";
    const report_item items[] = {
        estimate_of(name, 4, 0),
        estimate_of(name, 5, 0),
        {.refusal = {REPORT_REFUSAL, 2, 1, 3, 4, 5}, .stream = name, .text = "no"},
        {.answer = {REPORT_ANSWER, 6, 0}, .data = BYTES("\xc0")},
        {.kind = REPORT_GAP}};
    return report_of(items, 5);
}

START_TEST(a_report_has_the_stored_layout)
{
    filterd_bytes parcel = sample_report();
    /* clang-format off */
    require_bytes(wire_reader(&parcel), BYTES(
        "\3\0\0\0" "\0\0\0\0" U64("\x82") U64("\x09") U64("\x08") U64("\7")
        "\1\1\3\0\0\0" U64("\0") U64("\4") U64("\0") U64("\4") "m.a\0" ONE
        "\7\0\0" U64("\5") ONE
        "\3\2\1\3\0\0\0" U64("\4") U64("\5") "\4\0\0\0m.a\0" "\3\0\0\0no\0"
        "\5" U64("\6") U64("\0") "\1\0\0\0\xc0"
        "\6"));
    /* clang-format on */
    filterd_bytes_free(&parcel);
}
END_TEST

#define FLOAT_ONE "\0\0\x80\x3f"
/* clang-format off */
#define STATUS "\1\1\0\0" "\2\0\0\0" U64("\3") U64("\4") U64("\5") U64("\6") FLOAT_ONE FLOAT_ONE
#define STATUS_END "\4\0\0\0m.a\0" "\0\0\0\0"

START_TEST(a_status_is_read_with_its_health_or_without)
{
    report_reader reader;
    open_report(&reader, BYTES(
        U64("\0") U64("\x9e") U64("\0") U64("\0") U64("\0")
        "\x09" STATUS FLOAT_ONE FLOAT_ONE "\1\2\3\4" U64("\5") U64("\6") "\7\0\0\0" "\x08\0\0\0"
        STATUS_END "\x08" STATUS STATUS_END));
    /* clang-format on */
    const report_health healths[] = {{1, 1, 1, 1, 1, 2, 3, 4, 5, 6, 7, 8}, {.nis = 1, .w2 = 1}};
    report_item got;
    for (size_t i = 0; i < 2; i++) {
        ck_assert(report_next(&reader, &got));
        report_status expected = {REPORT_STATUS, 1, 1, 0, 2, 3, 4, 5, 6, healths[i]};
        ck_assert_mem_eq(&got.status, &expected, sizeof expected);
        ck_assert_str_eq(got.stream, "m.a");
    }
}
END_TEST

START_TEST(an_estimate_is_short_only_where_nothing_is_lost)
{
    char name[] = "m.a";
    const report_item items[] = {estimate_of(name, 1, 0), estimate_of(name, 2, 0),
                                 estimate_of(name, 3, 1), estimate_of(name, 4, 1),
                                 estimate_of(name, 6, 1), estimate_of("m.b", 7, 1)};
    filterd_bytes parcel = report_of(items, 6);
    ck_assert_uint_eq(parcel.size, sizeof(report_head) + (size_t)(4 * 50 + 2 * 19));
    report_reader reader;
    open_report(&reader, wire_reader(&parcel));
    report_item got;
    for (size_t i = 0; i < 6; i++) {
        ck_assert(report_next(&reader, &got));
        ck_assert_mem_eq(&got.estimate, &items[i].estimate, sizeof got.estimate);
        ck_assert_str_eq(got.stream, items[i].stream);
        require_bytes(got.data, items[i].data);
    }
    ck_assert(!report_next(&reader, &got) && !reader.items.failed);
    filterd_bytes_free(&parcel);
}
END_TEST

static size_t count_items(bytes_reader parcel, bool *failed)
{
    report_reader reader;
    open_report(&reader, parcel);
    size_t count = 0;
    for (report_item item; report_next(&reader, &item);)
        count++;
    *failed = reader.items.failed;
    return count;
}

START_TEST(a_damaged_report_gives_only_whole_items)
{
    static const size_t ends[] = {0, 50, 69, 107, 129, 130};
    filterd_bytes parcel = sample_report();
    bool failed;
    for (size_t size = 0, whole = 0; size <= ends[5]; size++) {
        whole += size == ends[whole + 1];
        bytes_reader cut = copy_of(&parcel, sizeof(report_head) + size);
        ((report_head *)cut.data)->items_size = size;
        ck_assert_uint_eq(count_items(cut, &failed), whole);
        ck_assert(failed == (size != ends[whole]));
        free((void *)cut.data);
    }
    /* A model that is not listed, a name without its end, and a short estimate of no stream. */
    static const size_t places[] = {4, 41, 51}, survivors[] = {0, 0, 1};
    for (size_t i = 0; i < 3; i++) {
        parcel.data[sizeof(report_head) + places[i]] ^= 1;
        ck_assert(count_items(wire_reader(&parcel), &failed) == survivors[i] && failed);
        parcel.data[sizeof(report_head) + places[i]] ^= 1;
    }
    filterd_bytes_free(&parcel);
}
END_TEST

/* Gives one piece of the sender's parcel, and returns whether that completed it. */
static bool give(fragments *pieces, uint64_t sender, uint64_t number, size_t piece)
{
    static uint8_t data[2 * FRAGMENT_SIZE + 1];
    for (size_t i = 0; i < sizeof data; i += 251)
        data[i] = (uint8_t)(i + sender + number);
    bytes_reader sent = {data, sizeof data, false}, got;
    filterd_bytes message =
        fragments_cut(&(fragment_head){2, sender, number, piece * FRAGMENT_SIZE, 0}, sent);
    ck_assert_uint_le(message.size, WIRE_MESSAGE_SIZE);
    ck_assert(fragments_add(pieces, wire_reader(&message), 100 * sender + piece, &got));
    if (got.size)
        require_bytes(got, sent);
    filterd_bytes_free(&message);
    return got.size;
}

START_TEST(parcels_are_put_together_from_mixed_and_repeated_pieces)
{
    fragments pieces = {.limit = 2};
    ck_assert(!give(&pieces, 1, 1, 0) && !give(&pieces, 2, 1, 0) && !give(&pieces, 1, 1, 0));
    ck_assert(!give(&pieces, 1, 1, 1) && !give(&pieces, 1, 1, 1) && !give(&pieces, 2, 1, 1));
    ck_assert(give(&pieces, 1, 1, 2) && !give(&pieces, 1, 1, 2) && give(&pieces, 2, 1, 2));

    /* One that lacks a piece never comes, and does not spoil the sender's next. */
    ck_assert(!give(&pieces, 1, 2, 0) && !give(&pieces, 1, 2, 2));
    ck_assert(!give(&pieces, 1, 3, 0) && !give(&pieces, 1, 3, 1) && give(&pieces, 1, 3, 2));

    /* Past the limit the oldest sender's is dropped. */
    for (uint64_t sender = 3; sender <= 5; sender++)
        ck_assert(!give(&pieces, sender, 1, 0) && !give(&pieces, sender, 1, 1));
    ck_assert(!give(&pieces, 3, 1, 2));
    ck_assert_uint_eq(fragments_clear(&pieces), 400);

    bytes_reader got;
    ck_assert(
        !fragments_add(&pieces, BYTES(U64("\4") U64("\0") U64("\0") U64("\0") U64("\0")), 1, &got));
}
END_TEST

START_TEST(a_heartbeat_comes_back_whole_or_not_at_all)
{
    const heartbeat_claim claims[] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
    filterd_bytes message = {0};
    heartbeat_encode(&(heartbeat){77, HEARTBEAT_EXTRA, "node", claims, 2, 1000, 3}, &message);
    heartbeat got;
    for (size_t size = 0; size < message.size; size++)
        ck_assert(!heartbeat_decode((bytes_reader){message.data, size, false}, &got));
    ck_assert(heartbeat_decode(wire_reader(&message), &got));
    ck_assert(got.session == 77 && got.kind == HEARTBEAT_EXTRA && got.rate == 1000 &&
              got.format == 3);
    ck_assert_str_eq(got.name, "node");
    ck_assert(got.claim_count == 2 && !memcmp(got.claims, claims, sizeof claims));
    message.data[0] = WIRE_FORMAT + 1;
    ck_assert(!heartbeat_decode(wire_reader(&message), &got));
    filterd_bytes_free(&message);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cluster");
    TEST_CASE(suite, "batches", a_batch_has_the_stored_layout,
              only_a_batch_that_names_a_due_stream_has_format_3,
              ticks_come_back_past_the_names_that_a_batch_can_shorten,
              a_cut_batch_gives_only_whole_records, a_batch_is_told_from_other_messages);
    TEST_CASE(suite, "reports", a_report_has_the_stored_layout,
              a_status_is_read_with_its_health_or_without,
              an_estimate_is_short_only_where_nothing_is_lost,
              a_damaged_report_gives_only_whole_items,
              parcels_are_put_together_from_mixed_and_repeated_pieces);
    TEST_CASE(suite, "heartbeats", a_heartbeat_comes_back_whole_or_not_at_all);
    return suite;
}
