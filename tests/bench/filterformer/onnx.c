/* Writes the MLP as an ONNX model (the field numbers are those of onnx.proto), and runs it. */
#ifdef WITH_ONNX
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/bytes.h"
#include "core/base/memory.h"
#include "tests/bench/filterformer/peers.h"

struct onnx_mlp {
    const OrtApi *api;
    OrtEnv *environment;
    OrtSession *session;
    OrtIoBinding *binding;
    OrtValue *in, *out;
};

typedef char name[16];

static void varint(filterd_bytes *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        filterd_bytes_append(out, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    filterd_bytes_append(out, &(uint8_t){(uint8_t)value}, 1);
}

static void put_number(filterd_bytes *out, unsigned field, uint64_t value)
{
    varint(out, field << 3);
    varint(out, value);
}

static void put_bytes(filterd_bytes *out, unsigned field, const void *data, size_t size)
{
    varint(out, field << 3 | 2);
    varint(out, size);
    filterd_bytes_append(out, data, size);
}

static void put_text(filterd_bytes *out, unsigned field, const char *text)
{
    put_bytes(out, field, text, strlen(text));
}

/* Frees the inner message. */
static void put_message(filterd_bytes *out, unsigned field, filterd_bytes inner)
{
    put_bytes(out, field, inner.data, inner.size);
    filterd_bytes_free(&inner);
}

static void put_node(filterd_bytes *graph, const char *operation, const char *const *inputs,
                     const char *output)
{
    filterd_bytes node = {0};
    for (; *inputs; inputs++)
        put_text(&node, 1, *inputs);
    put_text(&node, 2, output);
    put_text(&node, 4, operation);
    put_message(graph, 1, node);
}

static void put_constant(filterd_bytes *graph, const char *label, const ff_layer *layer,
                         size_t rows, const float *data)
{
    filterd_bytes tensor = {0}, raw = {0};
    for (size_t i = 0; i < rows; i++)
        filterd_bytes_append(&raw, data + i * layer->width, layer->out * sizeof(float));
    put_number(&tensor, 1, rows);
    put_number(&tensor, 1, layer->out);
    put_number(&tensor, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    put_text(&tensor, 8, label);
    put_message(&tensor, 9, raw);
    put_message(graph, 5, tensor);
}

static void put_port(filterd_bytes *graph, unsigned field, const char *label, const int64_t *sizes)
{
    filterd_bytes shape = {0}, tensor = {0}, type = {0}, port = {0};
    for (size_t axis = 0; axis < 2; axis++) {
        filterd_bytes size = {0};
        put_number(&size, 1, (uint64_t)sizes[axis]);
        put_message(&shape, 1, size);
    }
    put_number(&tensor, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    put_message(&tensor, 2, shape);
    put_message(&type, 1, tensor);
    put_text(&port, 1, label);
    put_message(&port, 2, type);
    put_message(graph, field, port);
}

static filterd_bytes describe(const ff_network *net, const int64_t *in, const int64_t *out)
{
    filterd_bytes graph = {0}, operators = {0}, model = {0};
    name x = "in", weights, bias, sum;
    for (size_t i = FF_MLP; i < net->layer_count; i++) {
        const ff_layer *layer = &net->layers[i];
        bool last = i + 1 == net->layer_count;
        char letter = (char)('a' + i);
        snprintf(weights, sizeof weights, "weights_%c", letter);
        snprintf(bias, sizeof bias, "bias_%c", letter);
        snprintf(sum, sizeof sum, "sum_%c", letter);
        put_constant(&graph, weights, layer, layer->in, ff_network_layer(net, i));
        put_constant(&graph, bias, layer, 1, layer->bias);
        put_node(&graph, "Gemm", (const char *[]){x, weights, bias, NULL}, last ? "out" : sum);
        if (last)
            break;
        snprintf(x, sizeof x, "x_%c", letter);
        put_node(&graph, "HardSwish", (const char *[]){sum, NULL}, x); /* the default network's */
    }
    put_text(&graph, 2, "mlp");
    put_port(&graph, 11, "in", in);
    put_port(&graph, 12, "out", out);
    put_number(&operators, 2, 17);
    put_number(&model, 1, 8);
    put_message(&model, 7, graph);
    put_message(&model, 8, operators);
    return model;
}

static void check(const onnx_mlp *mlp, OrtStatus *status)
{
    if (!status)
        return;
    fprintf(stderr, "ONNX Runtime: %s\n", mlp->api->GetErrorMessage(status));
    exit(EXIT_FAILURE);
}

static OrtValue *wrap(const onnx_mlp *mlp, float *data, const int64_t *shape)
{
    OrtMemoryInfo *memory;
    OrtValue *value;
    check(mlp, mlp->api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    check(mlp, mlp->api->CreateTensorWithDataAsOrtValue(
                   memory, data, (size_t)(shape[0] * shape[1]) * sizeof(float), shape, 2,
                   ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
    mlp->api->ReleaseMemoryInfo(memory);
    return value;
}

onnx_mlp *onnx_new(const ff_network *net, size_t rows, float *in, float *out)
{
    onnx_mlp *mlp = memory_new(1, sizeof *mlp);
    const OrtApi *api = mlp->api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    const int64_t in_shape[] = {(int64_t)rows, (int64_t)net->layers[FF_MLP].in};
    const int64_t out_shape[] = {(int64_t)rows, (int64_t)net->shape.atoms};
    filterd_bytes model = describe(net, in_shape, out_shape);
    OrtSessionOptions *options;
    check(mlp, api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "bench", &mlp->environment));
    check(mlp, api->DisableTelemetryEvents(mlp->environment));
    check(mlp, api->CreateSessionOptions(&options));
    check(mlp, api->SetIntraOpNumThreads(options, 1));
    check(mlp, api->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_ALL));
    check(mlp, api->CreateSessionFromArray(mlp->environment, model.data, model.size, options,
                                           &mlp->session));
    api->ReleaseSessionOptions(options);
    filterd_bytes_free(&model);
    check(mlp, api->CreateIoBinding(mlp->session, &mlp->binding));
    check(mlp, api->BindInput(mlp->binding, "in", mlp->in = wrap(mlp, in, in_shape)));
    check(mlp, api->BindOutput(mlp->binding, "out", mlp->out = wrap(mlp, out, out_shape)));
    return mlp;
}

void onnx_run(onnx_mlp *mlp)
{
    check(mlp, mlp->api->RunWithBinding(mlp->session, NULL, mlp->binding));
}

void onnx_free(onnx_mlp *mlp)
{
    mlp->api->ReleaseIoBinding(mlp->binding);
    mlp->api->ReleaseValue(mlp->in);
    mlp->api->ReleaseValue(mlp->out);
    mlp->api->ReleaseSession(mlp->session);
    mlp->api->ReleaseEnv(mlp->environment);
    free(mlp);
}
#endif
