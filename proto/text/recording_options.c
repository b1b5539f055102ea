#include "proto/text/recording_options.h"

#include <assert.h>
#include <string.h>

#include "core/base/duration.h"
#include "core/model/lookup.h"
#include "proto/text/zone.h"

bool filterd_recording_options_check(const filterd_recording_options *options, filterd_error *error)
{
    int64_t unit;
    if (options->time_unit && (!duration_parse(options->time_unit, 0, &unit) || unit == 0))
        return filterd_fail(error, 0, "--time-unit takes ns, us, ms, s, min, h or d, not '%s'",
                            options->time_unit);
    const char *format = options->time_format;
    if (format && !strchr(format, '%') && strcmp(format, "day-first") != 0 &&
        strcmp(format, "month-first") != 0 && strcmp(format, "spreadsheet") != 0)
        return filterd_fail(
            error, 0,
            "--time-format takes day-first, month-first, spreadsheet or a pattern such as "
            "'%%d.%%m.%%Y %%H:%%M', not '%s'",
            format);
    if (options->zone && !zone_is_known(options->zone))
        return filterd_fail(error, 0,
                            "--zone takes a name of the system's tz database, such as "
                            "Europe/Berlin, or an offset such as +02:00, not '%s'",
                            options->zone);
    if (options->key && options->one_series)
        return filterd_fail(error, 0, "give --key or --one-series, not both");
    const char *delimiter = options->delimiter;
    if (delimiter && strlen(delimiter) != 1 && strcmp(delimiter, "tab") != 0 &&
        strcmp(delimiter, "\\t") != 0 && strcmp(delimiter, "space") != 0)
        return filterd_fail(error, 0, "--delimiter takes one character, tab or space, not '%s'",
                            delimiter);
    const char *decimal = options->decimal;
    if (decimal && strcmp(decimal, ".") != 0 && strcmp(decimal, ",") != 0)
        return filterd_fail(error, 0, "--decimal takes '.' or ',', not '%s'", decimal);
    for (size_t i = 0; i < options->map.count; i++) {
        const char *pair = options->map.items[i], *equals = strchr(pair, '=');
        if (!equals || equals == pair || !equals[1])
            return filterd_fail(error, 0, "--map takes FIELD=COLUMN, not '%s'", pair);
    }
    return true;
}

void filterd_wanted_add(filterd_wanted *wanted, const char *name, bool optional)
{
    assert(wanted->count < FILTERD_MAX_WANTED);
    wanted->names[wanted->count] = name;
    wanted->optional[wanted->count++] = optional;
}

void filterd_wanted_add_fields(filterd_wanted *wanted, const filterd_spec *spec)
{
    for (size_t i = 0; i < spec->fields.count; i++) {
        const char *name = spec->fields.items[i].text;
        filterd_wanted_add(wanted, name, pairs_have(&spec->defaults, name));
    }
}
