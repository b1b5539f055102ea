#include "proto/text/dataset.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/bytes.h"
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

/* `current` has each stream's latest series, as a place in the dataset. */
static bool add_row(filterd_dataset *dataset, filterd_bytes *current, const source_row *given)
{
    const filterd_row *row = &given->row;
    bool first = row->stream == current->size / sizeof(size_t);
    if (first)
        filterd_bytes_append(current, &dataset->count, sizeof(size_t));
    if (!current->data || current->failed)
        return false;
    size_t *place = (size_t *)current->data + row->stream;
    if (first || given->before != SOURCE_GOES_ON) {
        if (!make_room(&dataset->series, dataset->count, sizeof *dataset->series))
            return false;
        dataset->series[ *place = dataset->count++] = (filterd_series){
            .key = row->key ? memory_strdup(row->key) : NULL, .width = dataset->width};
    }
    filterd_series *series = &dataset->series[*place];
    size_t count = series->count, row_size = series->width * sizeof(double);
    if (!make_room(&series->t, count, sizeof *series->t) ||
        !make_room(&series->lines, count, sizeof *series->lines) ||
        !make_room(&series->values, count, row_size))
        return false;
    series->t[count] = row->t;
    series->lines[count] = row->line;
    memcpy(series->values + count * series->width, row->values, row_size);
    series->count++;
    return true;
}

bool dataset_read(tick_source *source, filterd_dataset *out, filterd_error *error)
{
    *out = (filterd_dataset){0};
    if (!source)
        return false;
    out->width = source->width;
    for (size_t i = 0; i < out->width; i++)
        out->columns[i] = source->columns[i] ? memory_strdup(source->columns[i]) : NULL;
    source_row row;
    filterd_read result;
    filterd_bytes current = {0};
    while ((result = source->next(source, &row, error)) == FILTERD_READ_ROW)
        if (!add_row(out, &current, &row)) {
            filterd_error_set(error, 0, "the ticks do not fit in memory");
            break;
        }
    filterd_bytes_free(&current);
    source->close(source);
    if (result != FILTERD_READ_END)
        filterd_dataset_free(out);
    return result == FILTERD_READ_END;
}

bool filterd_dataset_load(const char *path, const filterd_recording_options *options,
                          const filterd_wanted *wanted, filterd_dataset *out, filterd_error *error)
{
    return dataset_read(tick_source_file(path, options, wanted, error), out, error);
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
