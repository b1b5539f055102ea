#include "proto/text/dataset.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"

/* Arrays double when their count reaches a power of two, so they need no capacity beside it. */
static bool make_room(void *array, size_t count, size_t size)
{
    if (count & (count - 1))
        return true;
    void *grown;
    memcpy(&grown, array, sizeof grown);
    if (!(grown = reallocarray(grown, count ? 2 * count : 1, size)))
        return false;
    memcpy(array, &grown, sizeof grown);
    return true;
}

static bool add_row(filterd_dataset *dataset, const filterd_row *row)
{
    if (row->stream == dataset->count) {
        if (!make_room(&dataset->series, dataset->count, sizeof *dataset->series))
            return false;
        dataset->series[dataset->count++] = (filterd_series){
            .key = row->key ? memory_strdup(row->key) : NULL, .width = dataset->width};
    }
    filterd_series *series = &dataset->series[row->stream];
    size_t count = series->count, row_size = series->width * sizeof(double);
    if (!make_room(&series->t, count, sizeof *series->t) ||
        !make_room(&series->lines, count, sizeof *series->lines) ||
        !make_room(&series->values, count, row_size))
        return false;
    series->t[count] = row->t;
    series->lines[count] = row->line;
    memcpy(series->values + count * series->width, row->values, row_size);
    series->count++;
    dataset->rows++;
    return true;
}

bool filterd_dataset_load(const char *path, const filterd_recording_options *options,
                          const filterd_wanted *wanted, filterd_dataset *out, filterd_error *error)
{
    *out = (filterd_dataset){0};
    filterd_recording *recording = filterd_recording_open(path, options, wanted, error);
    if (!recording)
        return false;
    out->width = filterd_recording_width(recording);
    for (size_t i = 0; i < out->width; i++) {
        const char *column = filterd_recording_column(recording, i);
        out->columns[i] = column ? memory_strdup(column) : NULL;
    }
    filterd_row row;
    filterd_read result;
    while ((result = filterd_recording_next(recording, &row, error)) == FILTERD_READ_ROW)
        if (!add_row(out, &row)) {
            filterd_error_set(error, 0, "%s:%d: out of memory", path, row.line);
            break;
        }
    out->refused = filterd_recording_refused(recording);
    filterd_recording_close(recording);
    if (result != FILTERD_READ_END)
        filterd_dataset_free(out);
    return result == FILTERD_READ_END;
}

void filterd_dataset_free(filterd_dataset *dataset)
{
    for (size_t i = 0; i < dataset->count; i++) {
        free(dataset->series[i].key);
        free(dataset->series[i].t);
        free(dataset->series[i].values);
        free(dataset->series[i].lines);
    }
    for (size_t i = 0; i < dataset->width; i++)
        free(dataset->columns[i]);
    free(dataset->series);
    *dataset = (filterd_dataset){0};
}
