/* Line protocol. How the bytes are split never changes the points. */
#include "proto/line/route.h"
#include "tests/fuzz/fuzz.h"

static void note_point(const line_point *point, filterd_bytes *out)
{
    static filterd_text fields[] = {{"c", 1}, {"n", 1}}, key[] = {{"room", 1}};
    filterd_spec spec = {.fields = {2, fields, 1}};
    if (point->line % 2)
        spec.line.key = (filterd_texts){1, key, 1};
    filterd_bytes stream = {0};
    filterd_error error;
    double values[2];
    if (line_route(point, "m", &spec, &stream, values, &error) == LINE_ROUTED)
        filterd_bytes_append(out, stream.data, stream.size);
    filterd_bytes_free(&stream);

    filterd_bytes_printf(out, "%d %s %zu\n", point->line, point->measurement, point->tag_count);
    filterd_bytes_u64(out, point->timed ? (uint64_t)point->t : 0);
    for (size_t i = 0; i < point->field_count; i++)
        filterd_bytes_printf(out, "%s=%a", point->fields[i].key,
                             point->fields[i].is_string ? 0 : point->fields[i].value);
}

static filterd_bytes read_in_pieces(const uint8_t *data, size_t size, size_t piece)
{
    line_reader *reader = line_reader_new(size % 2 ? 1 : line_precision("s"));
    filterd_bytes notes = {0};
    filterd_bytes_u64(&notes, size);
    for (line_input input = LINE_FLOWING; input != LINE_ENDED;) {
        size_t count = size < piece ? size : piece;
        input = count ? LINE_FLOWING : LINE_ENDED;
        fuzz_require(!count || line_reader_push(reader, data, count));
        data += count;
        size -= count;
        line_point point;
        filterd_error error;
        for (line_result got; (got = line_reader_next(reader, input, &point, &error)) != LINE_MORE;)
            if (got == LINE_POINT)
                note_point(&point, &notes);
            else
                filterd_bytes_printf(&notes, "%d bad\n", error.line);
    }
    line_reader_free(reader);
    return notes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    filterd_bytes whole = read_in_pieces(data, size, SIZE_MAX);
    filterd_bytes split = read_in_pieces(data, size, 1 + size % 7);
    fuzz_require(whole.size == split.size && !memcmp(whole.data, split.data, whole.size));
    filterd_bytes_free(&whole);
    filterd_bytes_free(&split);
    return 0;
}
