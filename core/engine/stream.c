#include <math.h>
#include <stdlib.h>

#include "core/engine/adapt.h"
#include "core/engine/history.h"
#include "core/engine/serving.h"

/* Of saved streams. A change to stream_head, stream_last, stream_layout or history needs a new one,
 * and a way to read the old. Format 1 is format 2 in which no stream has a spill. */
enum {
    SAVE_FORMAT = 2
};

_Static_assert(sizeof(stream_head) == 56 && sizeof(stream_last) == 48, "stored without padding");

static int compare_keys(const void *key, const void *row)
{
    return strcmp(key, *(const char *const *)row);
}

static void take_own_params(filterd_stream *stream, const char *key)
{
    const filterd_param_table *table = &stream->model->info.spec->own_params;
    const char **found = key && table->rows ? bsearch(key, table->keys, table->rows,
                                                      sizeof *table->keys, compare_keys)
                                            : NULL;
    for (size_t i = 0; found && i < table->columns; i++) {
        double value = table->values[(size_t)(found - table->keys) * table->columns + i];
        if (!isnan(value))
            stream->data[stream->model->column_at[i]] = value;
    }
}

filterd_stream *filterd_stream_new(const filterd_model *model, const char *key)
{
    size_t flat = sizeof(filterd_stream) + model->stream.size * sizeof(double);
    filterd_stream *stream = calloc(1, flat + model->lags * sizeof(lag_line));
    if (!stream)
        return NULL;
    stream->model = filterd_model_retain(model);
    stream->lags = (lag_line *)((char *)stream + flat);
    stream->head.newest = INT64_MIN;
    memcpy(stream->data, model->first_path, model->path.size * sizeof(double));
    take_own_params(stream, key);
    adapt_start(stream);
    return stream;
}

void stream_set_own(filterd_stream *stream, const double *own)
{
    for (size_t i = 0; i < stream->model->info.own_count; i++)
        if (!isnan(own[i]))
            stream->data[stream->model->path.own + i] = own[i];
    adapt_start(stream);
}

void filterd_stream_free(filterd_stream *stream)
{
    if (!stream)
        return;
    for (size_t i = 0; i < stream->model->lags; i++)
        lag_free(&stream->lags[i]);
    history_drop(stream);
    free(stream->spill);
    filterd_model_release(stream->model);
    free(stream);
}

const filterd_model *filterd_stream_model(const filterd_stream *stream)
{
    return stream->model;
}

bool filterd_stream_last(const filterd_stream *stream, filterd_estimate *out)
{
    const stream_last *last = &stream->last;
    *out = (filterd_estimate){.seq = stream->head.seq,
                              .t = last->t,
                              .flags = last->flags,
                              .engines = last->engines,
                              .alarms = last->alarms,
                              .alarms_changed = last->alarms_changed,
                              .values = (double *)stream->data + stream->model->stream.last};
    return last->exists;
}

void filterd_stream_show(filterd_stream *stream, const filterd_estimate *estimate)
{
    stream->head.seq = estimate->seq;
    stream->head.newest = estimate->t;
    stream->head.alarms = estimate->alarms;
    stream->last = (stream_last){.t = estimate->t,
                                 .alarms = estimate->alarms,
                                 .alarms_changed = estimate->alarms_changed,
                                 .flags = estimate->flags,
                                 .engines = estimate->engines,
                                 .exists = estimate->values != NULL};
    if (estimate->values)
        memcpy(stream->data + stream->model->stream.last, estimate->values,
               stream->model->info.layout.size * sizeof(double));
}

filterd_stream *filterd_stream_stand_in(const filterd_stream *stream)
{
    filterd_stream *shown = filterd_stream_new(stream->model, NULL);
    if (!shown)
        return NULL;
    shown->head = stream->head;
    shown->head.spilled = false;
    shown->last = stream->last;
    memcpy(shown->data, stream->data, stream->model->stream.size * sizeof(double));
    return shown;
}

size_t filterd_stream_bytes(const filterd_stream *stream)
{
    size_t bytes = stream->model->stream.size * sizeof(double) + history_bytes(stream);
    for (size_t i = 0; i < stream->model->lags; i++)
        bytes += stream->lags[i].capacity * sizeof(lag_point);
    return bytes + (stream->spill ? stream->spill->size : 0);
}

const char *filterd_stream_last_hash(const filterd_stream *stream)
{
    return stream->last.carried ? stream->last.hash : stream->model->info.hash;
}

uint64_t filterd_stream_seq(const filterd_stream *stream)
{
    return stream->head.seq;
}

int64_t filterd_stream_time(const filterd_stream *stream)
{
    return stream->head.newest;
}

int64_t filterd_stream_age(const filterd_stream *stream)
{
    return stream->head.age;
}

void filterd_stream_reset(filterd_stream *stream)
{
    const filterd_model *model = stream->model;
    stream_set_spill(stream, NULL);
    /* Alarms stay on until a tick turns them off, so that every event has its pair. */
    stream->head = (stream_head){.seq = stream->head.seq,
                                 .newest = INT64_MIN,
                                 .alarms = stream->head.alarms,
                                 .owed_flags = FILTERD_FLAG_RESET};
    adapt_forget(stream);
    memcpy(stream->data, model->first_path, model->path.own * sizeof(double));
    memset(stream->data + model->path.size, 0,
           (model->stream.last - model->path.size) * sizeof(double));
    adapt_start(stream);
    for (size_t i = 0; i < model->lags; i++)
        lag_clear(&stream->lags[i]);
    history_drop(stream);
}

void stream_set_spill(filterd_stream *stream, filter_spill *spill)
{
    free(stream->spill);
    stream->spill = spill;
    stream->head.spilled = spill != NULL;
}

void stream_take_live(filterd_stream *stream, filterd_stream *from)
{
    stream->head = from->head;
    memcpy(stream->data, from->data, stream->model->stream.last * sizeof(double));
    for (size_t i = 0; i < stream->model->lags; i++) {
        lag_line own = stream->lags[i];
        stream->lags[i] = from->lags[i];
        from->lags[i] = own;
    }
    stream_set_spill(stream, from->spill);
    from->spill = NULL;
}

void stream_save_live(const filterd_stream *stream, filterd_bytes *out)
{
    filterd_bytes_append(out, &stream->head, sizeof stream->head);
    filterd_bytes_append(out, stream->data, stream->model->stream.last * sizeof(double));
    for (size_t i = 0; i < stream->model->lags; i++)
        lag_save(&stream->lags[i], out);
    if (stream->spill) {
        filterd_bytes_u64(out, stream->spill->size);
        filterd_bytes_append(out, stream->spill->data, stream->spill->size);
    }
}

static bool load_spill(filterd_stream *stream, bytes_reader *in)
{
    const filter *reference = stream->model->filters[FILTERD_REFERENCE];
    bool spilled = stream->head.spilled;
    uint64_t size = spilled ? bytes_read_u64(in) : 0;
    const uint8_t *data = spilled ? bytes_take(in, size) : NULL;
    stream_set_spill(stream, data ? filter_spill_new(data, size) : NULL);
    return !spilled || (stream->spill && reference && reference->methods->accepts_spill &&
                        reference->methods->accepts_spill(stream->model, stream->spill));
}

bool stream_load_live(filterd_stream *stream, bytes_reader *in)
{
    const filterd_model *model = stream->model;
    const stream_head *head = &stream->head;
    bytes_read(in, &stream->head, sizeof stream->head);
    bytes_read(in, stream->data, model->stream.last * sizeof(double));
    for (size_t i = 0; i < model->lags; i++)
        if (!lag_load(&stream->lags[i], in, head->age))
            return false;
    for (size_t j = 0; j < model->info.channels; j++)
        if (stream_read_at(stream)[j] < -1 || stream_read_at(stream)[j] > head->age)
            return false;
    return load_spill(stream, in) && !in->failed && head->age >= 0 &&
           head->phase <= PHASE_RUNNING &&
           head->rank <= (model->diffuse_prior ? model->system.n : 0);
}

static size_t saved_words(const filterd_model *model)
{
    return model->stream.last + model->info.width;
}

void filterd_stream_save(const filterd_stream *stream, filterd_bytes *out)
{
    const filterd_model *model = stream->model;
    filterd_bytes_u64(out, SAVE_FORMAT);
    filterd_bytes_u64(out, saved_words(model));
    stream_save_live(stream, out);
    filterd_bytes_append(out, &stream->last, sizeof stream->last);
    filterd_bytes_append(out, stream->data + model->stream.last,
                         model->info.width * sizeof(double));
    history_save(stream, out);
}

static bool load_last(filterd_stream *stream, bytes_reader *in)
{
    const filterd_model *model = stream->model;
    const uint8_t *last = bytes_take(in, sizeof stream->last);
    if (!last || last[offsetof(stream_last, exists)] > 1 ||
        last[offsetof(stream_last, carried)] > 1)
        return false;
    memcpy(&stream->last, last, sizeof stream->last);
    bytes_read(in, stream->data + model->stream.last, model->info.width * sizeof(double));
    stream_recall_givens(stream);
    return stream->last.hash[FILTERD_HASH_SIZE - 1] == '\0';
}

filterd_stream *filterd_stream_load(const filterd_model *model, const void *data, size_t size,
                                    filterd_error *error)
{
    bytes_reader in = {data, size, false};
    uint64_t format = bytes_read_u64(&in), words = bytes_read_u64(&in);
    filterd_stream *stream = filterd_stream_new(model, NULL);
    if (!stream)
        filterd_error_set(error, 0, "out of memory");
    else if (!in.failed && (format < 1 || format > SAVE_FORMAT))
        filterd_error_set(error, 0,
                          "the stream was saved in format %llu; this release reads up to %d",
                          (unsigned long long)format, SAVE_FORMAT);
    else if (!in.failed && words != saved_words(model))
        filterd_error_set(error, 0, "the stream was saved under another model");
    else if (!stream_load_live(stream, &in) || !load_last(stream, &in) ||
             !history_load(stream, &in) || in.failed || in.size)
        filterd_error_set(error, 0, "the saved stream is damaged or cut short");
    else
        return stream;
    filterd_stream_free(stream);
    return NULL;
}

void filterd_stream_prefetch(const filterd_stream *stream)
{
    stream_prefetch(stream);
}
