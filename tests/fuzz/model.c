/* Model files. What follows a NUL is the model's params.csv. A model that loads must run. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *split = memchr(data, 0, size);
    int yaml = (int)(split ? (size_t)(split - data) : size);
    filterd_source source = {0};
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML], "%.*s", yaml, (const char *)data);
    if (split)
        filterd_bytes_printf(&source.parts[FILTERD_PART_PARAMS], "%.*s", (int)size - yaml - 1,
                             (const char *)split + 1);
    filterd_error error = {0};
    filterd_model *model = filterd_model_from_source(&source, "fuzz.yaml", NULL, &error);
    filterd_source_free(&source);
    fuzz_require(model || strstr(error.message, "fuzz."));
    if (!model)
        return 0;
    filterd_stream *stream = filterd_stream_new(model, "a");
    filterd_bytes saved = fuzz_exercise(stream);
    filterd_stream *loaded = filterd_stream_load(model, saved.data, saved.size, &error);
    fuzz_require(loaded);
    filterd_stream_free(loaded);
    filterd_bytes_free(&saved);
    filterd_stream_free(stream);
    filterd_model_release(model);
    return 0;
}
