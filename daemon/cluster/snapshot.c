/* A machine as bytes: a format and the position, then its models, sessions and streams. */
#include "daemon/cluster/machine.h"
#include "daemon/cluster/saved.h"
#include "proto/rpc/names.h"

void machine_save(const machine *self, filterd_bytes *out)
{
    filterd_bytes part = {0};
    filterd_bytes_u64(out, WIRE_FORMAT);
    filterd_bytes_u64(out, self->position);
    for (const machine_model *at = self->models; at; at = at->next)
        wire_put_model(&part, &at->named);
    wire_put_blob(out, part.data, part.size);

    filterd_bytes_u64(out, self->session_count);
    for (const machine_session *at = self->sessions; at; at = at->next) {
        filterd_bytes_u64(out, at->id);
        filterd_bytes_u64(out, at->batch);
        filterd_bytes_u64(out, at->reported);
        wire_put_blob(out, at->patterns.data, at->patterns.size);
    }

    for (const machine_model *at = self->models; at; at = at->next) {
        for (const hub_stream *stream = hub_first(at->model); stream; stream = hub_next(stream)) {
            part.size = 0;
            saved_write(stream, &part);
            wire_put_text(out, stream->named.name);
            wire_put_blob(out, part.data, part.size);
        }
    }
    out->failed |= part.failed;
    filterd_bytes_free(&part);
}

static void restore_sessions(machine *self, bytes_reader *in)
{
    for (uint64_t left = bytes_read_u64(in); left && !in->failed; left--) {
        machine_session *session = sessions_hear(self, bytes_read_u64(in));
        session->batch = bytes_read_u64(in);
        session->reported = bytes_read_u64(in);
        sessions_watch(session, wire_blob(in));
    }
}

machine_result machine_restore(machine *self, bytes_reader in, filterd_error *error)
{
    if (!in.size)
        return MACHINE_DONE;
    filterd_error_set(error, 0, "its checkpoint is in a format that this release does not know");
    if (bytes_read_u64(&in) != WIRE_FORMAT)
        return MACHINE_FAILED;
    uint64_t position = bytes_read_u64(&in);
    const bytes_reader models = wire_blob(&in);
    if (!machine_has_versions(self, models))
        return MACHINE_WAITING;
    self->position = position;

    /* Only a served model takes streams, so removed ones are retired afterwards. */
    wire_model named;
    for (bytes_reader list = models; wire_read_model(&list, &named);) {
        machine_switch(self, &named);
        hub_find_model(self->view.hub, named.name, strlen(named.name))->serving = true;
    }
    restore_sessions(self, &in);
    while (in.size && !in.failed) {
        const char *name = wire_text(&in);
        bytes_reader saved = wire_blob(&in);
        if (self->followed && !names_match(self->followed, name))
            self->skipped++;
        else if (!saved_restore(self->view.hub, name, saved, error))
            return MACHINE_FAILED;
    }
    for (const machine_model *at = self->models; at; at = at->next)
        if (!at->named.serving)
            hub_retire(self->view.hub, at->model);
    return in.failed ? MACHINE_FAILED : MACHINE_DONE;
}
