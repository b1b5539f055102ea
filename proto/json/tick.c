#include "proto/json/tick.h"

#include <math.h>
#include <strings.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/model/lookup.h"
#include "proto/rpc/names.h"
#include "proto/text/cell.h"
#include "proto/text/number.h"
#include "proto/text/timestamp.h"

/* As seconds this is in the year 5138, and as milliseconds in 1973. So a count since 1970 tells its
 * unit by its size. */
#define LARGEST_IN_UNIT 1e11

static bool parse_value(const char *text, double *value)
{
    static const char *const states[] = {"off", "on", "false", "true"};
    if (filterd_number_parse(text, value))
        return true;
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (strcasecmp(text, states[i]) == 0) {
            *value = (double)(i % 2);
            return true;
        }
    *value = NAN;
    return cell_is_missing(text);
}

/* A unit of 0 is found from the number's size. */
static bool parse_time(const char *text, int64_t unit, int64_t *t)
{
    double count;
    if (!filterd_number_parse(text, &count))
        return (timestamp_parse(text, false, t) & (TIMESTAMP_DATE | TIMESTAMP_NEEDS_ORDER)) ==
               TIMESTAMP_DATE;
    if (!unit)
        for (unit = DURATION_SECOND; unit > 1 && fabs(count) >= LARGEST_IN_UNIT; unit /= 1000)
            count /= 1000;
    return timestamp_parse_count(text, unit, t);
}

static const char *path_of(const filterd_spec *spec, const filterd_pairs *paths, size_t field)
{
    const char *name = spec->fields.items[field].text;
    size_t given = pairs_find(paths, name);
    return given < paths->count ? paths->items[given].value.text : name;
}

static rpc_code read_values(const json_leaves *leaves, const filterd_spec *spec,
                            const filterd_pairs *paths, json_tick *out, filterd_error *error)
{
    char quoted[NAMES_QUOTE_SIZE];
    out->related = out->timed = false;
    for (size_t i = 0; i < spec->fields.count; i++) {
        const char *path = path_of(spec, paths, i), *text = json_leaves_find(leaves, path);
        out->related |= text != NULL;
        out->values[i] = NAN;
        if (text && !parse_value(text, &out->values[i]))
            return rpc_fail(error, RPC_BAD_VALUES, "%s is '%s', which is no number", path,
                            names_quote(text, strlen(text), quoted));
    }
    return out->related
               ? RPC_OK
               : rpc_fail(error, RPC_BAD_VALUES, "it has none of the model's fields, such as %s",
                          spec->fields.count ? path_of(spec, paths, 0) : "");
}

static rpc_code read_time(const char *name, const char *text, int64_t unit, json_tick *out,
                          filterd_error *error)
{
    char quoted[NAMES_QUOTE_SIZE];
    out->timed = true;
    return parse_time(text, unit, &out->t)
               ? RPC_OK
               : rpc_fail(error, RPC_BAD_TIME,
                          "%s is '%s'; expected a time such as 2024-05-01T10:00:00Z or 1714557600",
                          name, names_quote(text, strlen(text), quoted));
}

rpc_code json_tick_of_payload(const json_leaves *leaves, const filterd_spec *spec, json_tick *out,
                              filterd_error *error)
{
    const char *name = spec->json.time.text;
    rpc_code code = read_values(leaves, spec, &spec->json.fields, out, error);
    if (code || !name)
        return code;
    const char *text = json_leaves_find(leaves, name);
    return text ? read_time(name, text, spec->json.unit, out, error)
                : rpc_fail(error, RPC_BAD_TIME, "it has no %s, which is the model's json.time",
                           name);
}

rpc_code json_tick_of_line(const json_leaves *leaves, const filterd_spec *spec, json_tick *out,
                           filterd_error *error)
{
    static const char *const names[] = {"t", "time", "timestamp", "ts"};
    rpc_code code = read_values(leaves, spec, &(filterd_pairs){0}, out, error);
    for (size_t i = 0; !code && i < COUNT_OF(names); i++) {
        const char *text = json_leaves_find(leaves, names[i]);
        if (text && *text && !texts_have(&spec->fields, names[i]))
            return read_time(names[i], text, 0, out, error);
    }
    return code;
}

rpc_code json_tick_of_bare(const char *payload, size_t size, const filterd_spec *spec,
                           json_tick *out, filterd_error *error)
{
    char copy[CELL_NUMBER_SIZE] = "!", quoted[NAMES_QUOTE_SIZE]; /* which is no number */
    if (size < sizeof copy && !memchr(payload, 0, size))
        *(char *)mempcpy(copy, payload, size) = '\0';
    char *text = cell_trim(copy);
    size_t length = strlen(text), needed = 0;
    if (length > 1 && text[0] == '"' && text[length - 1] == '"') {
        text[length - 1] = '\0';
        text++;
    }
    double value;
    out->related = out->timed = false;
    if (!parse_value(text, &value))
        return rpc_fail(error, RPC_BAD_VALUES, "'%s' is neither a number nor a JSON object",
                        names_quote(payload, size, quoted));
    for (size_t i = 0; i < spec->fields.count; i++) {
        bool takes =
            spec->fields.count == 1 || !pairs_have(&spec->defaults, spec->fields.items[i].text);
        out->values[i] = takes ? value : NAN;
        needed += takes;
    }
    if (needed != 1)
        return rpc_fail(error, RPC_BAD_VALUES, "it is one number, and the model has %zu fields",
                        spec->fields.count);
    if (spec->json.time.text)
        return rpc_fail(error, RPC_BAD_TIME, "it is one number, and the model has a json.time");
    out->related = true;
    return RPC_OK;
}
