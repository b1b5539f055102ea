/* The default network's MLP beside the FMA peak and its peers, and a whole tick beside its matrix
 * products. Costs are for one row or tick. */
#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/engine/engine.h"
#include "core/filterformer/filterformer.h"
#include "core/filterformer/rounded.h"
#include "core/filterformer/serve.h"
#include "core/filterformer/train.h"
#include "core/simulate/simulator.h"
#include "proto/model/load.h"
#include "tests/bench/filterformer/peers.h"
#include "tests/bench/measure.h"

#define MODEL "tests/cases/path-volatility/model.yaml"
#define TRAINING_STEPS 1000 /* the projection's cost depends on how many atoms are in use */
#define MEAN_GAP 0.02
#define ROWS_IN_TURN 8192
#define STREAMS 1000
#define ROUNDS 20 /* of one tick a stream, in a turn */
#define ALL_ROUNDS ((size_t)TURNS * ROUNDS)

static void fail(const char *message)
{
    fprintf(stderr, "bench_filterformer: %s\n", message);
    exit(EXIT_FAILURE);
}

typedef struct {
    const ff_network *net;
    size_t count;
    ff_pass *pass, *peer_pass;
    float *rows;
    float *dense, *logits; /* the peers' input and output */
    onnx_mlp *onnx;
} batch;

/* In blocks, as the engine does it. */
static void run_ours(const batch *b)
{
    for (size_t done = 0; done < b->count; done += FF_BLOCK)
        ff_transform(b->net, b->pass, b->rows + done * b->net->stride,
                     b->count - done < FF_BLOCK ? b->count - done : FF_BLOCK);
}

/* OpenBLAS has no activation, so it is lent ours. */
static void run_openblas(const batch *b)
{
    const float *in = b->dense;
    for (size_t i = FF_MLP; i < b->net->layer_count; i++) {
        const ff_layer *layer = &b->net->layers[i];
        const float *matrix = ff_network_layer(b->net, i);
        bool last = i + 1 == b->net->layer_count;
        float *out = last ? b->logits : b->peer_pass->mlp[i - FF_MLP];
        int k = (int)layer->in, n = (int)layer->out;
        for (size_t row = 0; row < b->count; row++)
            memcpy(out + row * layer->out, layer->bias, layer->out * sizeof(float));
        if (b->count == 1)
            cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, matrix, n, in, 1, 1, out, 1);
        else
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)b->count, n, k, 1, in, k,
                        matrix, n, 1, out, n);
        if (!last)
            b->net->kernels->activate(b->net->shape.activation, b->count * layer->out, out, NULL);
        in = out;
    }
}

/* Each from floats to floats, as the tick does it, with the cheapest map there is. */
static void run_products(const batch *b)
{
    const ff_network *net = b->net;
    const ff_layer *floats[] = {&net->layers[FF_B], &net->layers[FF_A], &net->layers[FF_U],
                                &net->layers[FF_C], &net->mix};
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        net->kernels->product(b->count, floats[i]->in, floats[i]->width,
                              nn_rows(b->rows, net->stride), floats[i]->weights, floats[i]->bias,
                              b->pass->mlp[0], floats[i]->width);
    for (size_t i = 0; i <= net->shape.hidden.count; i++) {
        const nn_rounded *layer = &net->rounded->layers[i];
        net->kernels->round_rows(b->count, layer->inner, b->rows, net->stride,
                                 &(nn_map){.activation = NN_RELU}, b->pass->rounding,
                                 b->pass->rounded);
        net->kernels->rounded_product(b->count, b->pass->rounded, layer,
                                      net->layers[FF_MLP + i].bias, b->pass->mlp[i]);
    }
}

static double cost(void (*run)(const batch *), const batch *b)
{
    size_t repeats = ROWS_IN_TURN / b->count;
    double start = cpu_nanoseconds();
    for (size_t i = 0; i < repeats; i++)
        run(b);
    return (cpu_nanoseconds() - start) / (double)(repeats * b->count);
}

static batch batch_new(const ff_network *net, size_t count)
{
    size_t inputs = net->layers[FF_MLP].in;
    batch b = {net, count, ff_pass_new(net, FF_BLOCK, false), ff_pass_new(net, count, false), 0, 0,
               0,   0};
    b.rows = memory_new(count * net->stride, sizeof(float));
    b.dense = memory_new(count * inputs, sizeof(float));
    b.logits = memory_new(count * net->shape.atoms, sizeof(float));
    rng random = rng_new(1, 0);
    for (size_t i = 0; i < count * inputs; i++)
        b.rows[i / inputs * net->stride + net->inputs_at + i % inputs] = b.dense[i] =
            (float)rng_normal(&random);
    return b;
}

static void batch_free(batch *b)
{
    ff_pass_free(b->pass);
    ff_pass_free(b->peer_pass);
    free(b->rows);
    free(b->dense);
    free(b->logits);
}

static void beside_peer(const char *work, const batch *b, const char *name,
                        void (*run)(const batch *))
{
    double ours[TURNS], theirs[TURNS];
    memset(b->logits, 0, b->net->shape.atoms * sizeof(float));
    for (size_t turn = 0; turn < TURNS; turn++) {
        ours[turn] = cost(run_ours, b);
        theirs[turn] = cost(run, b);
    }
    ff_transform(b->net, b->pass, b->rows, 1);
    const float *logits = b->pass->mlp[b->net->shape.hidden.count];
    for (size_t j = 0; j < b->net->shape.atoms; j++)
        if (!(fabsf(logits[j] - b->logits[j]) < 1e-3 * (1 + fabsf(logits[j]))))
            fail("a peer's result differs");
    report(work, "filterd", ours, name, theirs, "above 1");
}

static void beside_peak(const char *work, const batch *b)
{
    double ours[TURNS], least[TURNS], products = 0;
    for (size_t i = FF_MLP; i < b->net->layer_count; i++)
        products += (double)(b->net->layers[i].in * b->net->layers[i].out);
    for (size_t turn = 0; turn < TURNS; turn++) {
        ours[turn] = cost(run_ours, b);
        double start = cpu_nanoseconds(), done = peak_run(products * ROWS_IN_TURN);
        least[turn] = (cpu_nanoseconds() - start) * products / done;
    }
    report(work, "filterd", ours, "at the FMA peak", least, "0.8 or more");
}

#ifdef WITH_ONNX
static void run_onnx(const batch *b)
{
    onnx_run(b->onnx);
}
#endif

static void measure_mlp(const ff_network *net, size_t count)
{
    char work[64];
    snprintf(work, sizeof work, "MLP in %s, batch of %zu", net->rounded ? "16 bits" : "float32",
             count);
    batch b = batch_new(net, count);
    if (count >= 64)
        beside_peak(work, &b);
    beside_peer(work, &b, "OpenBLAS", run_openblas);
#ifdef WITH_ONNX
    b.onnx = onnx_new(net, count, b.dense, b.logits);
    beside_peer(work, &b, "ONNX Runtime", run_onnx);
    onnx_free(b.onnx);
#endif
    batch_free(&b);
}

typedef struct {
    filterd_engine *engine;
    filterd_tick ticks[STREAMS];
} bank;

static double run_turn(bank *side, const int64_t *t, const double *y)
{
    double start = cpu_nanoseconds();
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t s = 0; s < STREAMS; s++) {
            side->ticks[s].t = *t++;
            side->ticks[s].values = y++;
        }
        for (size_t i = 0; i < STREAMS; i += FILTERD_MAX_BATCH)
            filterd_engine_run(side->engine, side->ticks + i,
                               STREAMS - i < FILTERD_MAX_BATCH ? STREAMS - i : FILTERD_MAX_BATCH);
    }
    return (cpu_nanoseconds() - start) / (ROUNDS * STREAMS);
}

/* Beforehand, so that the simulator's state does not compete for the cache. */
static void simulate(const filterd_model *model, size_t s, int64_t *t, double *y)
{
    filterd_error error;
    simulator *sim = simulator_new(model, NULL, s, &error);
    rng random = rng_new(s, 1);
    double state;
    for (size_t i = s; i < ALL_ROUNDS * STREAMS; i += STREAMS) {
        t[i] = (i > s ? t[i - STREAMS] : 0) + llround(1e9 * MEAN_GAP * rng_exponential(&random));
        if (!sim || !simulator_next(sim, t[i], NULL, &y[i], &state, &error))
            fail(error.message);
    }
    simulator_free(sim);
}

/* A tick's cost is all that the Filterformer adds to the engine call, its W2 included. */
static void measure_tick(const filterd_model *const models[2], const ff_network *net)
{
    static bank sides[2];
    static int64_t t[ALL_ROUNDS * STREAMS];
    static double y[ALL_ROUNDS * STREAMS];
    for (size_t s = 0; s < STREAMS; s++)
        simulate(models[0], s, t, y);
    for (size_t side = 0; side < 2; side++) {
        sides[side].engine = filterd_engine_new(models[side]);
        for (size_t s = 0; s < STREAMS; s++)
            sides[side].ticks[s].stream = filterd_stream_new(models[side], NULL);
    }
    batch b = batch_new(net, FF_BLOCK);
    double added[TURNS], products[TURNS];
    for (size_t turn = 0; turn < TURNS; turn++) {
        size_t first = turn * ROUNDS * STREAMS;
        added[turn] = -run_turn(&sides[0], t + first, y + first);
        added[turn] += run_turn(&sides[1], t + first, y + first);
        products[turn] = cost(run_products, &b);
    }
    report("A whole Filterformer tick, 1,000 streams", "its products", products, "the tick", added,
           "2 or less");
    batch_free(&b);
    for (size_t side = 0; side < 2; side++) {
        for (size_t s = 0; s < STREAMS; s++)
            filterd_stream_free(sides[side].ticks[s].stream);
        filterd_engine_free(sides[side].engine);
    }
}

int main(void)
{
    filterd_error error;
    filterformer_summary summary;
    filterd_model *bare = filterd_model_load(MODEL, &error),
                  *model = filterd_model_load(MODEL, &error);
    if (!bare || !model)
        fail(error.message);
    tensors *set = filterformer_train(model, &(filterformer_training){.steps = TRAINING_STEPS},
                                      &summary, &error);
    if (!set || !filterformer_attach(model, set, &error))
        fail(error.message);
    bool foreign;
    ff_weights *weights = ff_weights_import(set, model, &foreign, &error);
    ff_network *net = weights->net, plain = *net;
    plain.rounded = NULL;
    if (!net->rounded)
        fail("the default network is not rounded");
    printf("%s kernels, %zu weights, %zu bytes of state a stream, MLP %zu", cpu_name(cpu_best()),
           summary.weights, weights->encoder->state_bytes, net->layers[FF_MLP].in);
    for (size_t i = FF_MLP; i < net->layer_count; i++)
        printf("-%zu%s", net->layers[i].out, i + 1 < net->layer_count ? "" : "\n");

    const size_t batches[] = {1, 4, 16, 64, 256};
    for (size_t i = 0; i < COUNT_OF(batches); i++)
        measure_mlp(net, batches[i]);
    for (size_t i = 0; i < COUNT_OF(batches); i++)
        measure_mlp(&plain, batches[i]);
#ifndef WITH_ONNX
    printf("ONNX Runtime is left out: set ONNXRUNTIME_DIR, and build in a new folder\n");
#endif
    measure_tick((const filterd_model *[]){bare, model}, net);
    ff_weights_free(weights);
    tensors_free(set);
    filterd_model_release(bare);
    filterd_model_release(model);
    return EXIT_SUCCESS;
}
