/* A cluster's messages. The input is taken for each kind in turn. What can be read, written again
 * and read once more must then be written the same. */
#include "proto/cluster/fragments.h"
#include "proto/cluster/heartbeat.h"
#include "proto/cluster/log_batch.h"
#include "proto/cluster/report.h"
#include "tests/fuzz/fuzz.h"

static filterd_bytes rewrite_batch(bytes_reader message)
{
    log_batch_reader reader;
    if (log_batch_open(&reader, message) != LOG_BATCH_READABLE)
        return (filterd_bytes){0};
    log_batch_writer writer = {0};
    for (wire_record record; log_batch_next(&reader, &record);) {
        const wire_tick *tick = &record.tick;
        if (record.kind == RECORD_TICK)
            log_batch_add_tick(&writer, tick, wire_digest(tick->stream, tick->stream_size));
        else
            log_batch_add(&writer, &record);
    }
    for (wire_model model; wire_read_model(&reader.models, &model);)
        log_batch_add_model(&writer, &model);
    filterd_bytes out = log_batch_finish(&writer, reader.head);
    log_batch_writer_free(&writer);
    return out;
}

/* Each estimate gets a report of its own, since the writer shortens by addresses. */
static filterd_bytes rewrite_reports(bytes_reader parcel)
{
    static const size_t values_sizes[] = {48, 8};
    static report_writer writer;
    writer.parcel = (filterd_bytes){0};
    report_reader reader;
    while (parcel.size && report_open(&reader, &parcel)) {
        reader.values_sizes = values_sizes;
        reader.model_count = 2;
        for (report_item item; report_next(&reader, &item);) {
            report_begin(&writer);
            report_add(&writer, &item);
            report_finish(&writer, reader.head, (bytes_reader){0});
        }
    }
    return writer.parcel;
}

static filterd_bytes rewrite_heartbeat(bytes_reader message)
{
    filterd_bytes out = {0};
    heartbeat beat;
    if (heartbeat_decode(message, &beat))
        heartbeat_encode(&beat, &out);
    return out;
}

static void require_stable(filterd_bytes (*rewrite)(bytes_reader), bytes_reader message)
{
    filterd_bytes once = rewrite(message), twice = rewrite(wire_reader(&once));
    fuzz_require(once.size == twice.size &&
                 (!once.size || !memcmp(once.data, twice.data, once.size)));
    filterd_bytes_free(&once);
    filterd_bytes_free(&twice);
}

static void take_fragment(fragments *pieces, bytes_reader message)
{
    bytes_reader parcel;
    fragments_add(pieces, message, 1, &parcel);
    fuzz_require(pieces->count <= pieces->limit);
    require_stable(rewrite_reports, parcel);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bytes_reader input = {data, size, false};
    require_stable(rewrite_batch, input);
    require_stable(rewrite_heartbeat, input);
    fragments pieces = {.limit = 2};
    take_fragment(&pieces, input);
    while (input.size && !input.failed) /* and as a run of messages, each a blob */
        take_fragment(&pieces, wire_blob(&input));
    fragments_clear(&pieces);
    return 0;
}
