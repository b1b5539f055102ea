#include "daemon/cluster/saved.h"

#include "proto/rpc/names.h"

#define SAVED_VERSION 1

void saved_write(const hub_stream *stream, filterd_bytes *out)
{
    filterd_bytes_u64(out, SAVED_VERSION);
    filterd_bytes_u64(out, (uint64_t)stream->named.seen);
    filterd_bytes_u64(out, stream->silent);
    named_stream_save(&stream->named, out);
}

bool saved_restore(hub *streams, const char *name, bytes_reader in, filterd_error *error)
{
    size_t size = strlen(name);
    hub_model *model =
        names_check_stream(name, size, error) ? hub_model_of(streams, name, size, error) : NULL;
    if (!model)
        return false;
    if (bytes_read_u64(&in) != SAVED_VERSION)
        return filterd_fail(error, 0, "%s was saved in a layout that this release does not know",
                            name);
    hub_stream *stream = hub_add(streams, model, name, size);
    if (!stream)
        return filterd_fail(error, 0, "out of memory");
    stream->named.seen = (int64_t)bytes_read_u64(&in);
    bool silent = bytes_read_u64(&in);
    if (!named_stream_load(&stream->named, in, error))
        return false;
    hub_restore_alarms(stream, silent);
    return true;
}
