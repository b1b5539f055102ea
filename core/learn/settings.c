#include "core/learn/settings.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/bytes.h"
#include "core/base/duration.h"

/* The end of the number, or NULL if there is none that the row allows. */
static const char *read_number(const setting *row, const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    bool whole = row->kind == SETTING_NUMBER || *number == floor(*number);
    return end != text && whole && *number >= row->min && *number <= row->max ? end : NULL;
}

static bool read_list(const setting *row, const char *text)
{
    setting_list *list = row->value;
    for (list->count = 0; list->count < SETTING_MAX_ITEMS; text++) {
        double number;
        text = read_number(row, text, &number);
        if (!text)
            return false;
        list->items[list->count++] = (size_t)number;
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

static bool read_value(const setting *row, const char *text, int64_t time_unit)
{
    if (row->kind == SETTING_COUNTS)
        return read_list(row, text);
    if (row->kind == SETTING_CHOICE) {
        for (size_t i = 0; row->choices[i]; i++)
            if (strcmp(text, row->choices[i]) == 0) {
                *(size_t *)row->value = i;
                return true;
            }
        return false;
    }
    if (row->kind == SETTING_DURATION) {
        int64_t length;
        if (!duration_parse(text, time_unit, &length) || length == 0)
            return false;
        *(double *)row->value = (double)length / (double)time_unit;
        return true;
    }
    double number;
    const char *end = read_number(row, text, &number);
    if (!end || *end)
        return false;
    if (row->kind == SETTING_COUNT)
        *(size_t *)row->value = (size_t)number;
    else
        *(double *)row->value = number;
    return true;
}

static void describe(const setting *row, filterd_bytes *out)
{
    switch (row->kind) {
    case SETTING_COUNT:
        filterd_bytes_printf(out, "a whole number from %.0f to %.0f", row->min, row->max);
        break;
    case SETTING_COUNTS:
        filterd_bytes_printf(out, "a list of 1 to %d whole numbers from %.0f to %.0f",
                             SETTING_MAX_ITEMS, row->min, row->max);
        break;
    case SETTING_NUMBER:
        filterd_bytes_printf(out, "a number from %g to %g", row->min, row->max);
        break;
    case SETTING_DURATION:
        filterd_bytes_printf(out, "above zero: " DURATION_HELP);
        break;
    case SETTING_CHOICE:
        for (size_t i = 0; row->choices[i]; i++)
            filterd_bytes_printf(out, "%s%s", i ? " or " : "", row->choices[i]);
        break;
    }
}

bool settings_read(const filterd_pairs *given, const char *section, int64_t time_unit,
                   const setting *table, size_t count, filterd_error *error)
{
    for (size_t i = 0; i < given->count; i++) {
        const filterd_pair *pair = &given->items[i];
        size_t row = 0;
        while (row < count && strcmp(table[row].name, pair->name.text) != 0)
            row++;
        if (row < count && read_value(&table[row], pair->value.text, time_unit))
            continue;

        filterd_bytes text = {0};
        if (row < count) {
            filterd_bytes_printf(&text, "`%s` is `%s`; it must be ", pair->name.text,
                                 pair->value.text);
            describe(&table[row], &text);
        } else {
            filterd_bytes_printf(&text, "unknown setting `%s`; there are ", pair->name.text);
            for (size_t j = 0; j < count; j++)
                filterd_bytes_printf(&text, "%s%s", j ? ", " : "", table[j].name);
        }
        filterd_error_set(error, pair->name.line, "%s: %.*s", section, (int)text.size,
                          (const char *)text.data);
        filterd_bytes_free(&text);
        return false;
    }
    return true;
}
