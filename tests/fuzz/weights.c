/* Weights files. The checksum is put right, so that the rest of the reader is reached, and arrays
 * that are read must survive being written and read again. */
#include <stdio.h>
#include <zlib.h>

#include "proto/weights/weights.h"
#include "tests/fuzz/fuzz.h"

#define DIGITS 8

static void mend_checksum(uint8_t *file, size_t size)
{
    static const char key[] = "\"checksum\":\"";
    uint8_t *at = memmem(file, size, key, sizeof key - 1);
    if (!at || (size_t)(file + size - at) < sizeof key - 1 + DIGITS)
        return;
    char digits[DIGITS + 1];
    at = memset(at + sizeof key - 1, '0', DIGITS);
    snprintf(digits, sizeof digits, "%08x", (unsigned)crc32_z(0, file, size));
    memcpy(at, digits, DIGITS);
}

static void require_round_trip(const tensors *set)
{
    filterd_bytes file = {0};
    filterd_error error;
    tensors *again = filterd_weights_encode(set, &file)
                         ? filterd_weights_decode(file.data, file.size, &error)
                         : NULL;
    fuzz_require(again && again->count == set->count);
    for (size_t i = 0; i < set->count; i++) {
        const tensor *first = &set->items[i], *second = tensors_find(again, first->name);
        fuzz_require(second && tensor_bytes(second) == tensor_bytes(first) &&
                     !memcmp(first->data, second->data, tensor_bytes(first)));
    }
    tensors_free(again);
    filterd_bytes_free(&file);
}

/* Each learned engine makes what it can of the arrays. */
static void serve(filterd_bytes file, filterd_part part)
{
    static char yaml[] = "{format: 1, fields: [y], state: [x], signal: {a1: -1, b1: 1},"
                         " path: {A1: 1, B2: 1}, prior: stationary}";
    filterd_source source = {0};
    source.parts[FILTERD_PART_YAML] = (filterd_bytes){(uint8_t *)yaml, sizeof yaml - 1, 0, false};
    source.parts[part] = file;
    filterd_error error;
    filterd_model *model = filterd_model_from_source(&source, "fuzz.yaml", NULL, &error);
    if (!model)
        return;
    filterd_stream *stream = filterd_stream_new(model, NULL);
    filterd_bytes saved = fuzz_exercise(stream);
    filterd_bytes_free(&saved);
    filterd_stream_free(stream);
    filterd_model_release(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *file = malloc(size + 1);
    fuzz_require(file);
    mend_checksum(memcpy(file, data, size), size);
    filterd_error error;
    tensors *set = filterd_weights_decode(file, size, &error);
    if (set) {
        require_round_trip(set);
        tensors_free(set);
        serve((filterd_bytes){file, size, 0, false}, FILTERD_PART_FILTERFORMER);
        serve((filterd_bytes){file, size, 0, false}, FILTERD_PART_VARIATIONAL);
    }
    free(file);
    return 0;
}
