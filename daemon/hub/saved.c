/* A stream as bytes: the daemon's own part, then the engine's. */
#include "daemon/hub/internal.h"
#include "proto/rpc/names.h"

#define SAVED_VERSION 1

void hub_save(const hub_stream *stream, filterd_bytes *out)
{
    filterd_bytes_u64(out, SAVED_VERSION);
    filterd_bytes_u64(out, (uint64_t)stream->seen);
    filterd_bytes_u64(out, stream->silent);
    journal_ids_save(&stream->ids, out);
    filterd_stream_save(stream->state, out);
}

static bool read_stream(hub_stream *stream, bytes_reader in, filterd_error *error)
{
    if (bytes_read_u64(&in) != SAVED_VERSION)
        return filterd_fail(error, 0, "%s was saved in a layout that this release does not know",
                            stream->name);
    stream->seen = (int64_t)bytes_read_u64(&in);
    stream->silent = bytes_read_u64(&in);
    if (!journal_ids_load(&stream->ids, &in))
        return filterd_fail(error, 0, "the saved state of %s is damaged", stream->name);
    stream->state = filterd_stream_load(stream->model->model, in.data, in.size, error);
    if (stream->state)
        streams_count_alarms(stream);
    return stream->state != NULL;
}

hub_stream *hub_restore(hub *self, const char *name, size_t name_size, const void *data,
                        size_t size, filterd_error *error)
{
    hub_flush(self);
    hub_model *model = names_check_stream(name, name_size, error)
                           ? hub_model_of(self, name, name_size, error)
                           : NULL;
    if (!model)
        return NULL;
    hub_stream *stream = hub_find(self, name, name_size);
    if (stream)
        streams_drop(self, stream);
    stream = streams_add(self, model, name, name_size);
    if (!stream) {
        filterd_error_set(error, 0, "out of memory");
    } else if (!read_stream(stream, (bytes_reader){data, size, false}, error)) {
        streams_drop(self, stream);
        return NULL;
    }
    model->next_sweep = 0;
    return stream;
}

hub_stream *hub_adopt(hub *self, hub_model *model, journal_stream *replayed)
{
    hub_stream *stream = streams_add(self, model, replayed->name, strlen(replayed->name));
    if (!stream)
        return NULL;
    stream->state = replayed->state;
    stream->ids = replayed->ids;
    stream->seen = replayed->heard;
    *replayed = (journal_stream){.name = replayed->name};
    streams_count_alarms(stream);
    model->next_sweep = 0;
    return stream;
}
