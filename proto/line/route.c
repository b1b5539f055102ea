#include "proto/line/route.h"

#include <math.h>

#include "proto/rpc/names.h"

const char *line_measurement(const char *model, const filterd_spec *spec)
{
    return spec->line.measurement.text ? spec->line.measurement.text : model;
}

static const char *find_tag(const line_point *point, const char *key)
{
    for (size_t i = 0; i < point->tag_count; i++)
        if (strcmp(point->tags[i].key, key) == 0)
            return point->tags[i].value;
    return NULL;
}

static bool name_stream(const line_point *point, const char *model, const filterd_texts *key,
                        filterd_bytes *stream, filterd_error *error)
{
    stream->size = 0;
    filterd_bytes_append(stream, model, strlen(model));
    size_t tokens = key->count > 0 || key->line ? key->count : point->tag_count;
    for (size_t i = 0; i < tokens; i++) {
        const char *value = key->count ? find_tag(point, key->items[i].text) : point->tags[i].value;
        if (!value)
            return filterd_fail(error, point->line, "no tag '%s', which model '%s' has in its key",
                                key->items[i].text, model);
        names_append_token(stream, value, strlen(value));
    }
    if (tokens == 0)
        names_append_token(stream, NAMES_DEFAULT_KEY, strlen(NAMES_DEFAULT_KEY));
    uint8_t *end = filterd_bytes_reserve(stream, 1);
    if (!end || stream->failed)
        return filterd_fail(error, point->line, "out of memory");
    *end = '\0';
    return true;
}

/* As in InfluxDB, the last of a repeated field counts. */
static const line_field *find_field(const line_point *point, const char *key)
{
    for (size_t i = point->field_count; i-- > 0;)
        if (strcmp(point->fields[i].key, key) == 0)
            return &point->fields[i];
    return NULL;
}

line_routing line_route(const line_point *point, const char *model, const filterd_spec *spec,
                        filterd_bytes *stream, double *values, filterd_error *error)
{
    bool related = false, named = name_stream(point, model, &spec->line.key, stream, error);
    if (!named)
        stream->size = 0;
    for (size_t i = 0; i < spec->fields.count; i++) {
        const line_field *field = find_field(point, spec->fields.items[i].text);
        if (field && field->is_string) {
            filterd_error_set(error, point->line,
                              "field '%s' is a string, and model '%s' needs a number", field->key,
                              model);
            return LINE_UNFIT;
        }
        values[i] = field ? field->value : NAN;
        related |= field != NULL;
    }
    if (!related) {
        filterd_error_set(error, point->line, "none of the fields of model '%s', such as '%s'",
                          model, spec->fields.count ? spec->fields.items[0].text : "");
        return LINE_UNRELATED;
    }
    return named ? LINE_ROUTED : LINE_UNFIT;
}
