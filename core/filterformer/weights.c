#include "core/filterformer/weights.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/filterformer/rounded.h"
#include "core/filterformer/settings.h"

/* The version of the tensors and of the encoder's inputs: 2 added the hardswish, and 3 guided mode.
 */
#define LAYOUT "3"
#define SIGNAL_COLUMNS 6
#define CONTEXT_COLUMNS 5
#define NAME_SIZE 32
#define ROUNDING "rounding.centre" /* optional */

ff_weights *ff_weights_new(ff_encoder *encoder, ff_shape shape)
{
    shape.signals = encoder->signal_count;
    shape.times = encoder->times;
    shape.references = encoder->references;
    shape.inputs = encoder->inputs;
    shape.linear = encoder->linear;

    arena *pool = encoder->pool;
    size_t width = nn_padded(shape.inputs);
    ff_weights *w = arena_alloc(pool, 1, sizeof *w);
    w->encoder = encoder;
    w->net = ff_network_new(&shape);
    w->anchor = arena_alloc(pool, shape.states * shape.signals, sizeof(double));
    w->centre = arena_alloc(pool, shape.states, sizeof(double));
    w->scale = arena_alloc(pool, shape.states, sizeof(double));
    w->low = arena_alloc(pool, width, sizeof(float));
    w->high = arena_alloc(pool, width, sizeof(float));
    for (size_t i = 0; i < width; i++) {
        w->low[i] = -FLT_MAX;
        w->high[i] = FLT_MAX;
    }
    return w;
}

void ff_weights_free(ff_weights *weights)
{
    if (!weights)
        return;
    ff_network_free(weights->net);
    ff_encoder_free(weights->encoder);
}

/* One walk over the arrays serves for both directions. */
typedef struct {
    tensors *out;      /* when exporting */
    const tensors *in; /* when importing */
    filterd_error *error;
    bool failed;
} transfer;

/* The last index runs over `inner` items in memory, and those before it over `outer`. */
static void carry(transfer *t, const char *name, tensor_type type, size_t rank, const size_t *shape,
                  void *data, size_t outer, size_t inner)
{
    char *stored = NULL;
    if (t->out)
        stored = tensors_add(t->out, name, type, rank, shape, NULL);
    else if (!t->failed)
        stored = (char *)tensors_require(t->in, name, type, rank, shape, t->error);
    t->failed |= !stored;
    size_t size = type == TENSOR_F32 ? sizeof(float) : sizeof(double), rows = 1;
    for (size_t i = 0; i + 1 < rank; i++)
        rows *= shape[i];
    for (size_t i = 0; stored && i < rows; i++)
        for (size_t j = 0; j < shape[rank - 1]; j++, stored += size) {
            char *held = (char *)data + (i * outer + j * inner) * size;
            memcpy(t->out ? stored : held, t->out ? held : stored, size);
        }
}

static void carry_list(transfer *t, const char *name, tensor_type type, size_t count, void *data)
{
    carry(t, name, type, 1, &count, data, 0, 1);
}

/* Stored as the paper writes it, outputs x inputs. */
static void carry_layer(transfer *t, const ff_network *net, size_t index, const char *name,
                        const char *bias)
{
    const ff_layer *layer = &net->layers[index];
    float *data = ff_network_layer(net, index);
    carry(t, name, TENSOR_F32, 2, (size_t[]){layer->out, layer->in}, data, 1, layer->width);
    if (bias)
        carry_list(t, bias, TENSOR_F32, layer->out, data + layer->in * layer->width);
}

static void carry_network(transfer *t, const ff_network *net)
{
    carry_layer(t, net, FF_B, "attention.B", "attention.b");
    carry_layer(t, net, FF_A, "attention.A", "attention.a");
    carry_layer(t, net, FF_U, "attention.U", NULL);
    carry_layer(t, net, FF_V, "attention.V", NULL);
    carry_layer(t, net, FF_C, "attention.C", NULL);
    for (size_t i = FF_MLP; i < net->layer_count; i++) {
        char name[NAME_SIZE], bias[NAME_SIZE];
        snprintf(name, sizeof name, "mlp.%zu.A", i - FF_MLP);
        snprintf(bias, sizeof bias, "mlp.%zu.b", i - FF_MLP);
        carry_layer(t, net, i, name, bias);
    }
    carry_layer(t, net, FF_SKIP, "skip", NULL);

    size_t n = net->shape.states, atoms = net->shape.atoms, stride = net->layers[FF_MEANS].width;
    float *means = ff_network_layer(net, FF_MEANS);
    carry(t, "atoms.means", TENSOR_F32, 2, (size_t[]){atoms, n}, means, stride, 1);
    carry(t, "atoms.gains", TENSOR_F32, 2, (size_t[]){atoms, n * net->shape.gated}, means + n,
          stride, 1);
    carry(t, "atoms.factors", TENSOR_F32, 2, (size_t[]){atoms, n * n},
          ff_network_layer(net, FF_FACTORS), net->layers[FF_FACTORS].width, 1);
}

static void carry_arrays(transfer *t, const ff_weights *w)
{
    const ff_encoder *e = w->encoder;
    size_t n = w->net->shape.states, signals = e->signal_count;
    carry(t, "output.anchor", TENSOR_F64, 2, (size_t[]){n, signals}, w->anchor, signals, 1);
    carry_list(t, "output.centre", TENSOR_F64, n, w->centre);
    carry_list(t, "output.scale", TENSOR_F64, n, w->scale);
    if (e->horizon) {
        carry_list(t, "query_times", TENSOR_F64, e->times, e->query_times);
        carry_list(t, "reference_times", TENSOR_F64, e->knots, e->knot_times);
    }
    size_t points = e->horizon ? e->knots : e->times;
    carry(t, "reference_paths", TENSOR_F32, 3, (size_t[]){e->references, signals, points}, e->paths,
          e->horizon ? points : nn_padded(points), 1);
    carry_list(t, "input.low", TENSOR_F32, e->inputs, w->low);
    carry_list(t, "input.high", TENSOR_F32, e->inputs, w->high);
    carry_network(t, w->net);
}

/* Everything that a model can offer the encoder has a label, by which it is found again. */

static const char *signal_label(arena *pool, const filterd_model_info *info, const ff_signal *s)
{
    return s->is_input ? arena_printf(pool, "input:%s", info->spec->fields.items[s->index].text)
                       : arena_printf(pool, "channel:%s", info->channel_names[s->index]);
}

static const char *context_label(arena *pool, const filterd_model_info *info, const ff_context *c)
{
    const filterd_spec *spec = info->spec;
    if (c->kind == FF_FEATURE)
        return arena_printf(pool, "feature:%s", spec->features[c->index].name.text);
    if (c->kind == FF_OWN)
        return arena_printf(pool, "param:%s", spec->params[info->own_param[c->index]].name.text);
    return c->kind == FF_AGE ? "age" : c->kind == FF_DAY_SINE ? "day_sine" : "day_cosine";
}

static bool find_signal(arena *pool, const filterd_model_info *info, const char *label,
                        ff_signal *s)
{
    for (size_t i = 0; i < info->channels + info->fields; i++) {
        s->is_input = i >= info->channels;
        s->index = s->is_input ? i - info->channels : i;
        if (strcmp(label, signal_label(pool, info, s)) == 0)
            return true;
    }
    return false;
}

static bool find_context(arena *pool, const filterd_model_info *info, const char *label,
                         ff_context *c)
{
    const size_t counts[] = {info->features, info->own_count, 1, 1, 1};
    for (c->kind = FF_FEATURE; c->kind < COUNT_OF(counts); c->kind++)
        for (c->index = 0; c->index < counts[c->kind]; c->index++)
            if (strcmp(label, context_label(pool, info, c)) == 0)
                return true;
    return false;
}

static const char *with_line(arena *pool, const char *lines, const char *line)
{
    return arena_printf(pool, "%s%s\n", lines, line);
}

static const char *state_names(arena *pool, const filterd_spec *spec)
{
    const char *names = "";
    for (size_t i = 0; i < spec->state.count; i++)
        names = with_line(pool, names, spec->state.items[i].text);
    return names;
}

static void export_encoder(const ff_encoder *e, const filterd_model_info *info, tensors *set)
{
    tensors_add(set, "span", TENSOR_F64, 0, NULL, &e->span);
    tensors_add(set, "gap", TENSOR_F64, 0, NULL, &e->gap);
    const char *labels = "";
    double *row = tensors_add(set, "signals", TENSOR_F64, 2,
                              (size_t[]){e->signal_count, SIGNAL_COLUMNS}, NULL);
    for (const ff_signal *s = e->signals; s < e->signals + e->signal_count; s++) {
        row = mempcpy(row,
                      (double[]){s->step, s->centre, s->spread, s->level, s->follows, s->sampled},
                      SIGNAL_COLUMNS * sizeof *row);
        labels = with_line(set->pool, labels, signal_label(set->pool, info, s));
    }
    tensors_add_note(set, "signals", labels);

    labels = "";
    row = tensors_add(set, "contexts", TENSOR_F64, 2, (size_t[]){e->context_count, CONTEXT_COLUMNS},
                      NULL);
    for (const ff_context *c = e->contexts; c < e->contexts + e->context_count; c++) {
        row =
            mempcpy(row, (double[]){c->centre, c->spread, c->gain, (double)c->signal, c->relative},
                    CONTEXT_COLUMNS * sizeof *row);
        labels = with_line(set->pool, labels, context_label(set->pool, info, c));
    }
    tensors_add_note(set, "contexts", labels);
}

tensors *ff_weights_export(const ff_weights *weights, const filterd_model_info *info)
{
    tensors *set = tensors_new();
    const ff_encoder *e = weights->encoder;
    nn_activation activation = weights->net->shape.activation;
    tensors_add_note(set, "engine", "filterformer");
    tensors_add_note(set, "layout", LAYOUT);
    tensors_add_note(set, "system", arena_printf(set->pool, "%016" PRIx64, weights->system_hash));
    tensors_add_note(set, "mode", e->horizon ? "horizon" : e->guide ? "guided" : "window");
    tensors_add_note(set, "activation", nn_activation_names[activation]);
    tensors_add_note(set, "states", state_names(set->pool, info->spec));
    export_encoder(e, info, set);
    if (e->guide)
        ff_guide_export(e->guide, set);
    carry_arrays(&(transfer){.out = set}, weights);
    const ff_network *net = weights->net;
    if (net->rounded)
        tensors_add(set, ROUNDING, TENSOR_F32, 1, &net->layers[FF_MLP].in, net->rounded->centre);
    return set;
}

/* 0 where the tensor or the axis is missing; carry() then names it. */
static size_t extent(const tensors *set, const char *name, size_t axis)
{
    const tensor *array = tensors_find(set, name);
    return array && axis < array->rank ? array->shape[axis] : 0;
}

static const char *note(const tensors *set, const char *key)
{
    const char *value = tensors_note(set, key);
    return value ? value : "";
}

static const char *next_line(char **lines)
{
    return *lines ? strsep(lines, "\n") : "";
}

static bool import_signals(ff_encoder *e, const tensors *set, const filterd_model_info *info,
                           bool *foreign, filterd_error *error)
{
    const double *row = tensors_require(set, "signals", TENSOR_F64, 2,
                                        (size_t[]){e->signal_count, SIGNAL_COLUMNS}, error);
    char *labels = arena_strdup(e->pool, note(set, "signals"));
    size_t channels = 0;
    for (size_t i = 0; row && i < e->signal_count; i++, row += SIGNAL_COLUMNS) {
        if (row[0] <= 0 || row[2] <= 0 || row[3] < 0 || row[3] > FF_LEVEL_EARLY)
            return filterd_fail(error, 0, "row %zu of the tensor `signals` is out of range", i);
        ff_signal *s = &e->signals[i];
        *s = (ff_signal){.step = row[0], .centre = row[1], .spread = row[2], .level = (int)row[3]};
        s->follows = row[4] != 0;
        s->sampled = row[5] != 0;
        *foreign |= !find_signal(e->pool, info, next_line(&labels), s);
        channels += !s->is_input;
        s->period = s->is_input ? 0 : info->channel_periods[s->index];
    }
    *foreign |= channels != info->channels;
    return row != NULL;
}

static bool import_contexts(ff_encoder *e, const tensors *set, const filterd_model_info *info,
                            bool *foreign, filterd_error *error)
{
    const double *row = tensors_require(set, "contexts", TENSOR_F64, 2,
                                        (size_t[]){e->context_count, CONTEXT_COLUMNS}, error);
    char *labels = arena_strdup(e->pool, note(set, "contexts"));
    for (size_t i = 0; row && i < e->context_count; i++, row += CONTEXT_COLUMNS) {
        if (row[1] <= 0 || row[2] < 0 || row[2] > FF_LARGEST || row[3] < 0 ||
            row[3] >= (double)e->signal_count || e->signals[(size_t)row[3]].is_input)
            return filterd_fail(error, 0, "row %zu of the tensor `contexts` is out of range", i);
        ff_context *c = &e->contexts[i];
        *c = (ff_context){.centre = row[0], .spread = row[1], .gain = row[2]};
        c->signal = (size_t)row[3];
        c->relative = row[4] != 0;
        *foreign |= !find_context(e->pool, info, next_line(&labels), c);
    }
    return row != NULL;
}

static bool import_encoder(ff_encoder *e, const tensors *set, const filterd_model *model,
                           bool *foreign, filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    const double *span = tensors_require(set, "span", TENSOR_F64, 0, NULL, error);
    const double *gap = span ? tensors_require(set, "gap", TENSOR_F64, 0, NULL, error) : NULL;
    if (!gap || !import_signals(e, set, info, foreign, error) ||
        !import_contexts(e, set, info, foreign, error))
        return false;
    e->span = *span;
    e->gap = *gap;
    e->horizon = strcmp(note(set, "mode"), "horizon") == 0;
    e->times = extent(set, "attention.U", 1);
    e->references = extent(set, "reference_paths", 0);
    e->knots = e->horizon ? extent(set, "reference_times", 0) : 0;
    if (e->span <= 0 || e->gap <= 0 || !e->times || e->times > FF_MAX_TIMES ||
        e->references > FF_MAX_REFERENCES || e->knots > FF_MAX_TIMES + 1 ||
        (e->horizon ? !e->knots : e->times % NN_PANEL))
        return filterd_fail(error, 0, "the span, the gap or the number of snapshots is not valid");
    if (strcmp(note(set, "mode"), "guided") == 0) {
        e->guide = *foreign ? NULL : ff_guide_import(set, model, e->pool, foreign, error);
        if (!e->guide)
            return false;
    }
    ff_encoder_plan(e);
    return true;
}

static bool import_shape(const tensors *set, const ff_encoder *e, ff_shape *shape)
{
    *shape = (ff_shape){
        .scores = extent(set, "attention.A", 0),
        .encoding = extent(set, "attention.C", 0),
        .atoms = extent(set, "atoms.means", 0),
        .states = extent(set, "atoms.means", 1),
    };
    for (nn_activation each = 0; each < NN_ACTIVATIONS; each++)
        if (strcmp(note(set, "activation"), nn_activation_names[each]) == 0)
            shape->activation = each;
    for (size_t i = 0; i < SETTING_MAX_ITEMS; i++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "mlp.%zu.A", i + 1);
        size_t width = extent(set, name, 1);
        if (!width || width > FF_MAX_WIDTH)
            break;
        shape->hidden.items[shape->hidden.count++] = width;
    }
    if (!shape->states || shape->states > FILTERD_MAX_STATES)
        return false;
    shape->gated = extent(set, "atoms.gains", 1) / shape->states;
    return shape->scores && shape->scores <= NN_MAX_SCORES && shape->encoding <= FF_MAX_WIDTH &&
           shape->atoms && shape->atoms <= NN_MAX_SCORES && shape->gated <= e->linear;
}

static bool times_rise(const ff_encoder *e)
{
    bool rise = !e->horizon || e->knot_times[0] == 0;
    for (size_t i = 1; i < e->knots; i++)
        rise &= e->knot_times[i] > e->knot_times[i - 1];
    return rise;
}

ff_weights *ff_weights_import(const tensors *set, const filterd_model *model, bool *foreign,
                              filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    *foreign = false;
    const char *layout = note(set, "layout");
    size_t signals = extent(set, "signals", 0), contexts = extent(set, "contexts", 0);
    if (strcmp(note(set, "engine"), "filterformer") != 0 || strlen(layout) != 1 || *layout < '1' ||
        *layout > *LAYOUT || !signals || signals > FILTERD_MAX_CHANNELS + FILTERD_MAX_FIELDS ||
        contexts > FILTERD_MAX_FEATURES + FILTERD_MAX_PARAMS + FF_DAY_COSINE) {
        filterd_error_set(error, 0, "these are not Filterformer weights of layout 1 to " LAYOUT);
        return NULL;
    }
    ff_encoder *e = ff_encoder_new(signals, contexts);
    bool other = strcmp(note(set, "states"), state_names(e->pool, info->spec)) != 0;
    ff_shape shape;
    if (!import_encoder(e, set, model, &other, error) ||
        !(import_shape(set, e, &shape) || filterd_fail(error, 0, "a layer's size is not valid"))) {
        /* A guide's inputs cannot be laid out for another model, so the rest goes unchecked. */
        *foreign = other && !e->guide && strcmp(note(set, "mode"), "guided") == 0;
        ff_encoder_free(e);
        return NULL;
    }
    ff_weights *w = ff_weights_new(e, shape);
    transfer t = {.in = set, .error = error};
    carry_arrays(&t, w);
    const float *centre = NULL;
    if (!t.failed && tensors_find(set, ROUNDING)) {
        centre = tensors_require(set, ROUNDING, TENSOR_F32, 1, &w->net->layers[FF_MLP].in, error);
        t.failed = !centre;
    }
    bool sound = !t.failed &&
                 (times_rise(e) || filterd_fail(error, 0, "`reference_times` must rise from 0"));
    *foreign = sound &&
               (other || shape.states != (e->guide && e->guide->gets_lost ? 2 : 1) * info->states);
    if (!sound || *foreign) {
        ff_weights_free(w);
        return NULL;
    }
    w->system_hash = strtoull(note(set, "system"), NULL, 16);
    ff_network_refresh(w->net);
    if (centre)
        w->net->rounded = ff_rounded_new(w->net, centre);
    return w;
}
