#include "proto/line/grammar.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define DIGITS "0123456789"

typedef struct {
    char *at;
    char stop; /* the character that ended the last token, which a NUL has replaced */
    filterd_error *error;
} cursor;

static char *end_token(cursor *in, char *start, char *end, char *stop)
{
    in->stop = *stop;
    in->at = *stop ? stop + 1 : stop;
    *end = '\0';
    return start;
}

/* A backslash before anything but a comma, a space or (outside measurements) = is itself. */
static char *take_name(cursor *in, bool equals_is_special)
{
    char *from = in->at, *to = in->at;
    for (; *from && *from != ',' && *from != ' ' && !(equals_is_special && *from == '='); from++) {
        if (*from == '\\' &&
            (from[1] == ',' || from[1] == ' ' || (equals_is_special && from[1] == '=')))
            from++;
        *to++ = *from;
    }
    return end_token(in, in->at, to, from);
}

static char *take_bare(cursor *in)
{
    char *end = in->at + strcspn(in->at, ", ");
    return end_token(in, in->at, end, end);
}

static void skip_spaces(cursor *in)
{
    while (*in->at == ' ' || *in->at == '\t')
        in->at++;
}

static int compare_tags(const void *a, const void *b)
{
    return strcmp(((const line_tag *)a)->key, ((const line_tag *)b)->key);
}

static bool parse_tags(cursor *in, filterd_bytes *room, line_point *point)
{
    for (room->size = 0; in->stop == ','; point->tag_count++) {
        if (point->tag_count == LINE_MAX_TAGS)
            return filterd_fail(in->error, 0, "more than %d tags", LINE_MAX_TAGS);
        line_tag tag = {.key = take_name(in, true)};
        if (!*tag.key)
            return filterd_fail(in->error, 0, "a tag has no key; write ,key=value");
        if (in->stop != '=' || !*(tag.value = take_name(in, true)))
            return filterd_fail(in->error, 0, "tag '%.80s' has no value", tag.key);
        if (in->stop == '=')
            return filterd_fail(in->error, 0, "tag '%.80s' has = in its value; write \\=", tag.key);
        filterd_bytes_append(room, &tag, sizeof tag);
    }
    if (room->failed)
        return filterd_fail(in->error, 0, "out of memory");
    line_tag *tags = (line_tag *)room->data;
    if (point->tag_count > 1)
        qsort(tags, point->tag_count, sizeof *tags, compare_tags);
    for (size_t i = 1; i < point->tag_count; i++)
        if (compare_tags(&tags[i - 1], &tags[i]) == 0)
            return filterd_fail(in->error, 0, "tag '%.80s' is given twice", tags[i].key);
    point->tags = tags;
    return true;
}

static bool is_integer(const char *text, const char *suffix)
{
    text += *text == '-';
    size_t digits = strspn(text, DIGITS);
    return digits > 0 && strcmp(text + digits, suffix) == 0;
}

static bool parse_boolean(const char *text, double *value)
{
    static const char *const spellings[2][5] = {{"f", "F", "false", "False", "FALSE"},
                                                {"t", "T", "true", "True", "TRUE"}};
    for (int truth = 0; truth < 2; truth++)
        for (int i = 0; i < 5; i++)
            if (strcmp(text, spellings[truth][i]) == 0) {
                *value = truth;
                return true;
            }
    return false;
}

static bool parse_scalar(const char *text, double *value)
{
    /* The alphabet keeps out strtod's nan, inf and hexadecimal. */
    if (!text[strspn(text, DIGITS ".eE+-")]) {
        char *end = NULL;
        *value = strtod(text, &end);
        return end != text && !*end && isfinite(*value);
    }
    errno = 0;
    if (is_integer(text, "i"))
        *value = (double)strtoll(text, NULL, 10);
    else if (*text != '-' && is_integer(text, "u"))
        *value = (double)strtoull(text, NULL, 10);
    else
        return parse_boolean(text, value);
    return errno == 0;
}

static bool skip_string(cursor *in, const char *key)
{
    char *at = in->at + 1;
    for (; *at != '"'; at += *at == '\\' && at[1] ? 2 : 1)
        if (!*at)
            return filterd_fail(in->error, 0, "field '%.80s' has no closing quote", key);
    in->at = at + 1;
    return !*take_bare(in) ||
           filterd_fail(in->error, 0, "field '%.80s' has text after its closing quote", key);
}

static bool parse_field(cursor *in, line_field *field)
{
    field->key = take_name(in, true);
    if (!*field->key)
        return filterd_fail(in->error, 0, "a field has no key; write key=value");
    if (in->stop != '=')
        return filterd_fail(in->error, 0,
                            "found '%.80s' where a field, key=value, should be (a space in a name "
                            "needs a backslash, and a decimal mark is a point)",
                            field->key);
    field->is_string = *in->at == '"';
    if (field->is_string)
        return skip_string(in, field->key);
    const char *text = take_bare(in);
    return parse_scalar(text, &field->value) ||
           filterd_fail(in->error, 0,
                        "field '%.80s' is '%.80s', not a finite number, a 64-bit integer (7i, 7u), "
                        "a boolean or a quoted string",
                        field->key, text);
}

static bool parse_fields(cursor *in, filterd_bytes *room, line_point *point)
{
    skip_spaces(in);
    if (!*in->at)
        return filterd_fail(in->error, 0, "no fields; write measurement,tag=value field=1.5");
    room->size = 0;
    do {
        line_field field = {0};
        if (point->field_count++ == LINE_MAX_FIELDS)
            return filterd_fail(in->error, 0, "more than %d fields", LINE_MAX_FIELDS);
        if (!parse_field(in, &field))
            return false;
        filterd_bytes_append(room, &field, sizeof field);
    } while (in->stop == ',');
    point->fields = (const line_field *)room->data;
    return !room->failed || filterd_fail(in->error, 0, "out of memory");
}

static bool parse_time(cursor *in, int64_t unit, line_point *point)
{
    skip_spaces(in);
    point->timed = *in->at != '\0';
    if (!point->timed)
        return true;
    if (!is_integer(in->at, ""))
        return filterd_fail(in->error, 0, "the timestamp '%.80s' is not a whole number", in->at);
    errno = 0;
    int64_t count = strtoll(in->at, NULL, 10);
    /* InfluxDB, too, keeps the lowest values for itself. */
    if (errno || __builtin_mul_overflow(count, unit, &point->t) || point->t < INT64_MIN + 2)
        return filterd_fail(in->error, 0,
                            "the timestamp %.80s is outside the years 1677 to 2262; is the "
                            "precision right?",
                            in->at);
    return true;
}

bool line_parse(char *text, int64_t unit, line_scratch *scratch, line_point *point,
                filterd_error *error)
{
    cursor in = {.error = error};
    in.at = text;
    *point = (line_point){.measurement = take_name(&in, false)};
    if (!*point->measurement)
        return filterd_fail(error, 0, "no measurement before the comma");
    return parse_tags(&in, &scratch->tags, point) && parse_fields(&in, &scratch->fields, point) &&
           parse_time(&in, unit, point);
}
