#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/line/route.h"
#include "tests/unit/harness.h"

static void describe_point(filterd_bytes *out, const line_point *point)
{
    filterd_bytes_printf(out, "%d:%s", point->line, point->measurement);
    for (size_t i = 0; i < point->tag_count; i++)
        filterd_bytes_printf(out, "[%s|%s]", point->tags[i].key, point->tags[i].value);
    for (size_t i = 0; i < point->field_count; i++) {
        const line_field *field = &point->fields[i];
        if (field->is_string)
            filterd_bytes_printf(out, "(%s|text)", field->key);
        else
            filterd_bytes_printf(out, "(%s|%g)", field->key, field->value);
    }
    if (point->timed)
        filterd_bytes_printf(out, "@%lld", (long long)point->t);
}

static void describe_ready(filterd_bytes *out, line_reader *reader, line_input input)
{
    line_point point;
    filterd_error error;
    for (line_result got; (got = line_reader_next(reader, input, &point, &error)) != LINE_MORE;) {
        if (got == LINE_POINT)
            describe_point(out, &point);
        else
            filterd_bytes_printf(out, "%d:BAD %s", error.line, error.message);
        filterd_bytes_append(out, ";", 1);
    }
}

/* All that the text gives when it arrives in pieces of that size; valid until the next call. */
static const char *describe(const char *text, size_t size, size_t piece, int64_t unit)
{
    static filterd_bytes out;
    out.size = 0;
    line_reader *reader = line_reader_new(unit);
    for (size_t at = 0; at < size; at += piece) {
        ck_assert(line_reader_push(reader, text + at, size - at < piece ? size - at : piece));
        describe_ready(&out, reader, LINE_FLOWING);
    }
    describe_ready(&out, reader, LINE_ENDED);
    line_reader_free(reader);
    filterd_bytes_append(&out, "", 1);
    return (const char *)out.data;
}

START_TEST(reads_the_grammar_in_any_pieces)
{
    static const char *const cases[][2] = {
        {"temp,room=hall c=21.5\n", "1:temp[room|hall](c|21.5);"},
        {"m,b=2,a=1 x=1,y=-2.5e3 -17", "1:m[a|1][b|2](x|1)(y|-2500)@-17;"},
        {"m a=-7i,b=18446744073709551615u,c=.5,d=1.", "1:m(a|-7)(b|1.84467e+19)(c|0.5)(d|1);"},
        {"m a=t,b=FALSE,c=True,d=f", "1:m(a|1)(b|0)(c|1)(d|0);"},
        {"m\\ n\\,o=p,k\\=\\ =v\\,\\ \\= f\\ \\==1", "1:m n,o=p[k= |v, =](f =|1);"},
        {"m,dir=C:\\temp,q=\"a\" x=1", "1:m[dir|C:\\temp][q|\"a\"](x|1);"},
        {"m s=\"a \\\"b\\\", c=d\\\\\",x=2 5", "1:m(s|text)(x|2)@5;"},
        {"m s=\"one\nm x=666\n\",x=1\nm x=2\n", "1:m(s|text)(x|1);4:m(x|2);"},
        {"\xef\xbb\xbf# it's a=\"note\r\n\r\n \t\n  m  x=1  7 \r\nm x=2\r", "4:m(x|1)@7;5:m(x|2);"},
        {"m x=1 9223372036854775807", "1:m(x|1)@9223372036854775807;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t size = strlen(cases[i][0]), piece = 1; piece <= size; piece++)
            ck_assert_str_eq(describe(cases[i][0], size, piece, 1), cases[i][1]);
}
END_TEST

START_TEST(names_each_mistake_and_goes_on)
{
    static const char *const cases[][2] = {
        {"m", "no fields"},
        {",a=1 x=1", "no measurement"},
        {"m,a x=1", "tag 'a' has no value"},
        {"m,a= x=1", "tag 'a' has no value"},
        {"m,=1 x=1", "a tag has no key"},
        {"m,a=1=2 x=1", "has = in its value"},
        {"m,a=1,a=2 x=1", "given twice"},
        {"m x=21,5", "a decimal mark is a point"},
        {"m x=", "field 'x' is ''"},
        {"m x=NaN", "field 'x' is 'NaN'"},
        {"m x=0x10", "field 'x' is '0x10'"},
        {"m x=1e999", "not a finite number"},
        {"m x=1.5i", "field 'x' is '1.5i'"},
        {"m x=-1u", "field 'x' is '-1u'"},
        {"m x=9223372036854775808i", "64-bit integer"},
        {"m x=\"open", "no closing quote"},
        {"m x=\"a\"b", "after its closing quote"},
        {"m x=1 1.5", "not a whole number"},
        {"m x=1 2 3", "not a whole number"},
        {"m x=1 -9223372036854775808", "outside the years"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        filterd_bytes text = {0};
        filterd_bytes_printf(&text, "%s\nm s=\"fine\"\n", cases[i][0]);
        const char *got = describe((const char *)text.data, text.size, 3, 1);
        ck_assert_msg(strncmp(got, "1:BAD", 5) == 0 && strstr(got, cases[i][1]) &&
                          strstr(got, ";2:m(s|text);"),
                      "%s gave %s", cases[i][0], got);
        filterd_bytes_free(&text);
    }
    ck_assert_ptr_nonnull(strstr(describe("m x=1\0 5\n", 9, 9, 1), "NUL"));
}
END_TEST

START_TEST(scales_time_by_the_precision)
{
    ck_assert_str_eq(describe("m x=1 2", 7, 7, line_precision("h")), "1:m(x|1)@7200000000000;");
    ck_assert_str_eq(describe("m x=1 2", 7, 7, line_precision("u")), "1:m(x|1)@2000;");
    const char *in_ms = "m x=1 1700000000000";
    ck_assert_ptr_nonnull(strstr(describe(in_ms, 19, 19, line_precision("s")), "precision"));
    ck_assert_int_eq(line_precision("week"), 0);
}
END_TEST

START_TEST(skips_a_line_that_is_too_long)
{
    size_t size = 3 * LINE_MAX_BYTES;
    char *text = memory_new(size + 1, 1);
    memset(text, 'a', size);
    memcpy(text + size - 7, "\nm x=1\n", 8);
    const char *expected = "1:BAD the line is longer than 1048576 bytes;2:m(x|1);";
    ck_assert_str_eq(describe(text, size, 65536, 1), expected);
    ck_assert_str_eq(describe(text, size, size, 1), expected);
    free(text);
}
END_TEST

START_TEST(an_open_quote_holds_lines_until_the_input_stalls)
{
    filterd_bytes out = {0};
    line_reader *reader = line_reader_new(1);
    const char *text = "m s=\"open\nm x=1\nm x=2";
    line_reader_push(reader, text, strlen(text));
    describe_ready(&out, reader, LINE_FLOWING);
    ck_assert(out.size == 0 && line_reader_in_string(reader));
    describe_ready(&out, reader, LINE_STALLED);
    filterd_bytes_append(&out, "", 1);
    ck_assert_str_eq((char *)out.data, "1:BAD field 's' has no closing quote;2:m(x|1);");
    ck_assert_uint_eq(line_reader_pending(reader), strlen("m x=2"));
    line_reader_free(reader);
    filterd_bytes_free(&out);
}
END_TEST

static void check_route(const filterd_spec *spec, const char *text, line_routing expected,
                        const char *name_or_cause, double *values)
{
    line_reader *reader = line_reader_new(1);
    line_point point;
    filterd_error error;
    filterd_bytes stream = {0};
    line_reader_push(reader, text, strlen(text));
    ck_assert_int_eq(line_reader_next(reader, LINE_ENDED, &point, &error), LINE_POINT);
    ck_assert_int_eq(line_route(&point, "m", spec, &stream, values, &error), expected);
    if (expected == LINE_ROUTED)
        ck_assert_str_eq((char *)stream.data, name_or_cause);
    else
        ck_assert_ptr_nonnull(strstr(error.message, name_or_cause));
    filterd_bytes_free(&stream);
    line_reader_free(reader);
}

START_TEST(routes_points_to_streams)
{
    filterd_text fields[] = {{"a", 1}, {"b", 1}}, key[] = {{"site", 1}, {"id", 1}};
    filterd_spec spec = {.fields = {2, fields, 1}};
    double values[2];
    check_route(&spec, "m,z=1,y=a.b\\ %*> b=2,other=\"x\"", LINE_ROUTED, "m.a%2Eb%20%25%2A%3E.1",
                values);
    ck_assert(isnan(values[0]) && values[1] == 2);
    check_route(&spec, "m a=1,a=3", LINE_ROUTED, "m.default", values);
    ck_assert(values[0] == 3 && isnan(values[1]));
    check_route(&spec, "m c=1", LINE_UNRELATED, "none of the fields", values);
    check_route(&spec, "m a=\"1\"", LINE_UNFIT, "is a string", values);
    spec.line.key = (filterd_texts){2, key, 1};
    check_route(&spec, "m,host=h,id=3,site=x a=1", LINE_ROUTED, "m.x.3", values);
    check_route(&spec, "m,site=x a=1", LINE_UNFIT, "no tag 'id'", values);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("line protocol");
    TEST_CASE(suite, "reader", reads_the_grammar_in_any_pieces, names_each_mistake_and_goes_on,
              scales_time_by_the_precision, skips_a_line_that_is_too_long,
              an_open_quote_holds_lines_until_the_input_stalls);
    TEST_CASE(suite, "route", routes_points_to_streams);
    return suite;
}
