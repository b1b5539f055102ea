#include "proto/cluster/heartbeat.h"

void heartbeat_encode(const heartbeat *beat, filterd_bytes *out)
{
    filterd_bytes_u64(out, WIRE_FORMAT);
    filterd_bytes_u64(out, beat->session);
    filterd_bytes_u64(out, beat->kind);
    wire_put_text(out, beat->name);
    wire_put_blob(out, beat->claims, beat->claim_count * sizeof *beat->claims);
    filterd_bytes_u64(out, beat->format);
    filterd_bytes_u64(out, beat->rate);
    wire_require(out);
}

bool heartbeat_decode(bytes_reader message, heartbeat *out)
{
    uint64_t format = bytes_read_u64(&message);
    out->session = bytes_read_u64(&message);
    out->kind = bytes_read_u64(&message);
    out->name = wire_text(&message);
    bytes_reader claims = wire_blob(&message);
    out->claims = (const heartbeat_claim *)claims.data;
    out->claim_count = claims.size / sizeof *out->claims;
    out->format = bytes_read_u64(&message);
    out->rate = bytes_read_u64(&message);
    return format == WIRE_FORMAT && !message.failed;
}
