/* Numbers, times and CSV cells as text. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/rng.h"
#include "proto/text/csv.h"
#include "proto/text/json.h"
#include "proto/text/number.h"
#include "proto/text/recording.h"
#include "proto/text/timestamp.h"
#include "proto/text/zone.h"
#include "tests/unit/harness.h"

START_TEST(doubles_read_back_as_the_same_bits)
{
    rng random = rng_new(1, 0);
    char text[FILTERD_NUMBER_SIZE];
    for (int i = 0; i < 20000; i++) {
        uint64_t bits = rng_bits(&random);
        double value, back;
        memcpy(&value, &bits, sizeof value);
        filterd_number_format(value, text);
        if (!isnan(value) && !(filterd_number_parse(text, &back) && back == value))
            ck_abort_msg("%a became %s", value, text);
    }
    const char *typed[] = {"0.1",    "69.88083514", "25741.02",           "-1e-09", "0", "1e+100",
                           "100000", "0.0001",      "0.30000000000000004"};
    for (size_t i = 0; i < COUNT_OF(typed); i++) {
        filterd_number_format(strtod(typed[i], NULL), text);
        ck_assert_str_eq(text, typed[i]);
    }
}
END_TEST

START_TEST(any_bytes_make_a_json_string)
{
    rng random = rng_new(2, 0);
    filterd_bytes out = {0};
    for (int i = 0; i < 5000; i++) {
        uint64_t bytes = rng_bits(&random);
        out.size = 0;
        filterd_json_string_sized(&out, (const char *)&bytes, sizeof bytes);
        json_t *parsed =
            json_loadb((const char *)out.data, out.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        if (!parsed)
            ck_abort_msg("not JSON: %.*s", (int)out.size, out.data);
        json_decref(parsed);
    }
    filterd_bytes_free(&out);
}
END_TEST

START_TEST(times_read_back_to_the_nanosecond)
{
    rng random = rng_new(3, 0);
    char text[TIMESTAMP_SIZE];
    for (int i = 0; i < 20000; i++) {
        int64_t t = (int64_t)rng_bits(&random) / 10 * 9 >> i % 60, iso, seconds;
        if (!timestamp_parse(timestamp_format_iso(t, text), true, &iso) || iso != t ||
            !timestamp_parse_count(timestamp_format_seconds(t, text), DURATION_SECOND, &seconds) ||
            seconds != t)
            ck_abort_msg("%s did not read back", text);
    }
}
END_TEST

START_TEST(spellings_of_one_time_agree)
{
    const char *spellings[] = {
        "2023-09-05T16:00:00Z",
        "2023-09-05 16:00",
        "2023/9/5 16:00:00.000 UTC",
        "2023-09-05t21:30:00+05:30",
        "2023-09-05 12:00:00 -0400",
        "2023-09-05 18:00:00+02",
        "20230905T160000Z",
        "20230905160000",
        "2023-09-05 16.00.00",
        "2023-09-05 18:00:00 +0200 CEST",
        "2023-09-05T18:00+02:00[Europe/Berlin]",
        "Tue Sep 05 2023 18:00:00 GMT+0200 (Central European Summer Time)",
        "5.9.2023 16:00",
        "05/09/23 4:00 PM",
        "5-Sep-2023 16:00:00,0",
        "Tue, 05 Sep 2023 16:00:00 GMT",
        "September 5, 2023 4:00 pm",
    };
    int64_t t;
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        ck_assert_msg(timestamp_parse(spellings[i], true, &t) && t == 1693929600 * DURATION_SECOND,
                      "%s", spellings[i]);
    ck_assert(
        timestamp_parse_pattern("248 of 2023, 18h00m00.25 +0200", "%j of %Y, %Hh%Mm%S.%f %z", &t));
    ck_assert_int_eq(t, 1693929600 * DURATION_SECOND + DURATION_SECOND / 4);
}
END_TEST

START_TEST(impossible_times_are_refused)
{
    const char *wrong[] = {"2023-02-30",
                           "2023-02-29",
                           "2023-13-01",
                           "1500-01-01",
                           "2300-01-01",
                           "2023-09-05 25:00",
                           "2023.09",
                           "2023-09-05 10:61",
                           "2023-09-05 10:00 CET",
                           "13/13/2023",
                           "2023-09-05x",
                           "2023-09-05 13:00 PM",
                           "5 Smarch 23",
                           ""};
    int64_t t;
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        ck_assert_msg(!timestamp_parse(wrong[i], true, &t), "%s", wrong[i]);
    ck_assert(!timestamp_parse_pattern("30.02.2023", "%d.%m.%Y", &t));
    ck_assert(!timestamp_parse_count("1e10", DURATION_SECOND, &t));
    ck_assert(!timestamp_parse_count("1e999999999999", 1, &t));
}
END_TEST

/* Zones with half an hour of summer time, with a skipped day, and with rules past the database. */
START_TEST(local_times_go_back_to_the_time_that_the_c_library_made_them_from)
{
    const char *names[] = {"Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"};
    arena *pool = arena_new();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const zone *place = zone_load(pool, names[i]);
        ck_assert_ptr_nonnull(place);
        setenv("TZ", names[i], 1);
        tzset();
        size_t repeated = 0;
        for (time_t second = 1293840000; second < 2300000000; second += 1800) {
            if (second == 1330000200) /* 2011, and then 2041 on */
                second += 900000000;
            struct tm parts;
            int64_t local = second + localtime_r(&second, &parts)->tm_gmtoff, utc[2];
            size_t count = zone_to_utc(place, local * DURATION_SECOND, utc);
            int64_t t = second * DURATION_SECOND;
            if (!count || (utc[0] != t && utc[count - 1] != t))
                ck_abort_msg("%s at %ld", names[i], (long)second);
            repeated += count == 2;
        }
        ck_assert_uint_gt(repeated, 0);
    }
    ck_assert_ptr_null(zone_load(pool, "Europe/../Europe/Berlin"));
    ck_assert_ptr_null(zone_load(pool, "Europe"));
    arena_free(pool);
}
END_TEST

/* Programs built with the first release's header allocate these. */
_Static_assert(sizeof(void *) != 8 || (offsetof(filterd_recording_options, missing) == 2112 &&
                                       offsetof(filterd_recording_options, log) == 4168 &&
                                       sizeof(filterd_recording_options) == 4176),
               "the options of a recording keep their places");

START_TEST(counts_are_exact)
{
    int64_t t;
    ck_assert(timestamp_parse_count("1.700000000000000101e9", DURATION_SECOND, &t));
    ck_assert_int_eq(t, 1700000000000000101);
    ck_assert(
        timestamp_parse_count("-0.0000000015000000000000000000000000000001", DURATION_SECOND, &t));
    ck_assert_int_eq(t, -2);
    ck_assert(timestamp_parse_count("0.5", 86400 * DURATION_SECOND, &t));
    ck_assert_int_eq(t, 43200 * DURATION_SECOND);
}
END_TEST

START_TEST(cells_read_back_and_are_never_formulas)
{
    const char alphabet[] = "ab=+-@'\",;\t\r\n";
    rng random = rng_new(4, 0);
    filterd_bytes out = {0};
    for (int i = 0; i < 2000; i++) {
        char text[6] = "";
        for (size_t k = 0, length = 1 + rng_below(&random, 5); k < length; k++)
            text[k] = alphabet[rng_below(&random, sizeof alphabet - 1)];
        out.size = 0;
        csv_append_text(&out, text);
        csv_reader *reader = csv_reader_from(out.data, out.size);
        csv_row row;
        csv_reader_start(reader, ',', true);
        ck_assert(csv_reader_next(reader, &row, NULL) && row.count == 1);
        ck_assert(!strchr("=+-@\t\r", row.cells[0][0]));
        ck_assert_str_eq(csv_text_of(row.cells[0]), text);
        csv_reader_free(reader);
    }
    filterd_bytes_free(&out);
}
END_TEST

/* The corners of RFC 4180. In the right reading, | ends a cell and $ a row. */
START_TEST(quotes_and_line_ends_read_as_the_standard_says)
{
    static const char *const cases[][2] = {
        {"a,b\n1,2\n", "a|b|$1|2|$"},
        {"a,b\r\n1,2", "a|b|$1|2|$"},
        {"\"Hall 3, north\",5\n", "Hall 3, north|5|$"},
        {"1,\"\",\n,2,\"\"\r\n", "1|||$|2||$"},
        {"\"a 2\"\" pipe\",\"\"\"\"\n", "a 2\" pipe|\"|$"},
        {"1,\"{\"\"at\"\": [1, 2]}\"\n", "1|{\"at\": [1, 2]}|$"},
        {"\"two\nlines\",1\n2,3\n", "two\nlines|1|$2|3|$"},
        {"\"two\r\n\r\nlines\",1\r\n", "two\r\n\r\nlines|1|$"},
        {"\"a\n\"\"b\"\"\nc\",1\n", "a\n\"b\"\nc|1|$"},
        {"47\xc2\xb0 12\" N,\xe2\x82\xac\n", "47\xc2\xb0 12\" N|\xe2\x82\xac|$"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        filterd_bytes read = {0};
        csv_reader *reader = csv_reader_from(cases[i][0], strlen(cases[i][0]));
        csv_reader_start(reader, ',', true);
        for (csv_row row; csv_reader_next(reader, &row, NULL) && row.count;)
            for (size_t j = 0; j < row.count; j++)
                filterd_bytes_printf(&read, "%s|%s", row.cells[j], j + 1 < row.count ? "" : "$");
        filterd_bytes_append(&read, "", 1);
        ck_assert_str_eq((char *)read.data, cases[i][1]);
        filterd_bytes_free(&read);
        csv_reader_free(reader);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("text");
    TEST_CASE(suite, "json", doubles_read_back_as_the_same_bits, any_bytes_make_a_json_string);
    TEST_CASE(suite, "times", times_read_back_to_the_nanosecond, spellings_of_one_time_agree,
              impossible_times_are_refused, counts_are_exact,
              local_times_go_back_to_the_time_that_the_c_library_made_them_from);
    TEST_CASE(suite, "csv", cells_read_back_and_are_never_formulas,
              quotes_and_line_ends_read_as_the_standard_says);
    return suite;
}
