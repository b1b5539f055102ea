/* Saved streams. The input picks a model and a count of ticks, and then, three bytes at a time,
 * overwrites bytes of what that saves; so the corpus outlives changes of layout. A stream that
 * loads must be safe to use. */
#include "tests/fuzz/fuzz.h"

static filterd_bytes save_after(const filterd_model *model, size_t ticks)
{
    filterd_engine *engine = filterd_engine_new(model);
    filterd_stream *stream = filterd_stream_new(model, NULL);
    filterd_bytes saved = {0};
    fuzz_ticks(engine, stream, ticks);
    filterd_stream_save(stream, &saved);
    filterd_stream_free(stream);
    filterd_engine_free(engine);
    return saved;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const filterd_model *model = fuzz_model(data[0] % FUZZ_MODELS);
    filterd_bytes saved = save_after(model, data[1] % 32);
    size_t at = 2;
    for (; at + 3 <= size; at += 3)
        saved.data[(size_t)(data[at] | data[at + 1] << 8) % saved.size] = data[at + 2];
    if (at < size && data[at] < saved.size)
        saved.size -= data[at];

    filterd_error error;
    filterd_stream *stream = filterd_stream_load(model, saved.data, saved.size, &error);
    fuzz_require(stream || size > 2);
    filterd_bytes_free(&saved);
    if (!stream)
        return 0;
    const filterd_model *other = fuzz_model((size_t)data[0] / FUZZ_MODELS % FUZZ_MODELS);
    filterd_stream *both[] = {filterd_stream_migrate(stream, other, NULL), stream};
    for (size_t i = 0; i < 2; i++) {
        saved = fuzz_exercise(both[i]);
        filterd_bytes_free(&saved);
        filterd_stream_free(both[i]);
    }
    return 0;
}
