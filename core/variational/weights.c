#include "core/variational/weights.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENGINE "variational"
#define VERSION "1" /* of the arrays' names and meanings, the constants in equations.h included */
#define MAX_ARRAYS (11 + 2 * VARIATIONAL_NETS)

/* A stored array, and where it lies in a model. */
typedef struct {
    const char *name;
    double *data;
    size_t rank, shape[2];
    bool positive;
} array;

static const char *const net_names[VARIATIONAL_NETS][2] = {
    {"drift.w1", "drift.w2"}, {"emission.w1", "emission.w2"}, {"noise.w1", "noise.w2"},
    {"cell.w1", "cell.w2"},   {"marginal.w1", "marginal.w2"}, {"kernel.w1", "kernel.w2"}};

typedef struct {
    char text[32];
} full_name;

static full_name prefixed(const char *prefix, const char *name)
{
    full_name full;
    snprintf(full.text, sizeof full.text, "%s%s", prefix, name);
    return full;
}

static size_t list_arrays(variational_model *model, array *out)
{
    size_t d = model->shape.states, m = model->shape.channels, count = 0;
    variational_units *units = &model->units;
    double *w = model->weights;
    out[count++] = (array){"gap", &units->gap, 1, {1}, true};
    out[count++] = (array){"centre", units->centre, 1, {m}, false};
    out[count++] = (array){"scale", units->scale, 1, {m}, true};
    out[count++] = (array){"floor", units->floor, 1, {m}, true};
    out[count++] = (array){"low", units->low, 1, {m}, false};
    out[count++] = (array){"high", units->high, 1, {m}, false};
    out[count++] = (array){"pace", model->pace, 1, {d}, true};
    out[count++] = (array){"prior.mean", w + model->prior_mean, 1, {d}, false};
    out[count++] =
        (array){"prior.root", w + model->prior_root, 1, {variational_triangle(d)}, false};
    out[count++] = (array){"lq", w + model->lq, 1, {d}, false};
    out[count++] = (array){"lr", w + model->lr, 1, {m}, false};
    for (size_t kind = 0; kind < VARIATIONAL_NETS; kind++) {
        const variational_net *net = &model->nets[kind];
        if (net->hidden)
            out[count++] =
                (array){net_names[kind][0], w + net->w1, 2, {1 + net->inputs, net->hidden}, false};
        if (net->outputs)
            out[count++] = (array){
                net_names[kind][1], w + net->w2, 2, {net->outputs, variational_terms(net)}, false};
    }
    return count;
}

/* "name=formula;" for each channel, without the formula's spaces. Lives in the pool. */
static const char *describe_channels(const filterd_model_info *info, arena *pool)
{
    const filterd_pairs *observe = &info->spec->observe;
    const char *text = "";
    for (size_t k = 0; k < info->channels; k++) {
        const char *name = info->channel_names[k];
        char *formula = arena_strdup(pool, observe->count ? observe->items[k].value.text : name);
        char *end = formula;
        for (const char *at = formula; *at; at++)
            if (!isspace((unsigned char)*at))
                *end++ = *at;
        *end = '\0';
        text = arena_printf(pool, "%s%s=%s;", text, name, formula);
    }
    return text;
}

static void add_model(tensors *set, const char *prefix, const variational_model *model)
{
    tensors_add_note(set, prefixed(prefix, "posterior").text,
                     variational_posterior_names[model->shape.posterior]);
    array arrays[MAX_ARRAYS];
    size_t count = list_arrays((variational_model *)model, arrays);
    for (const array *item = arrays; item < arrays + count; item++)
        tensors_add(set, prefixed(prefix, item->name).text, TENSOR_F64, item->rank, item->shape,
                    item->data);
}

tensors *variational_weights_new(const variational_model *served, const variational_model *linear,
                                 const filterd_model_info *info)
{
    tensors *set = tensors_new();
    tensors_add_note(set, "engine", ENGINE);
    tensors_add_note(set, "version", VERSION);
    tensors_add_note(set, "channels", describe_channels(info, set->pool));
    add_model(set, VARIATIONAL_SERVED, served);
    add_model(set, VARIATIONAL_LINEAR, linear);
    return set;
}

static bool note_is(const tensors *set, const char *key, const char *value)
{
    const char *note = tensors_note(set, key);
    return note && strcmp(note, value) == 0;
}

bool variational_weights_match(const tensors *set, const filterd_model_info *info)
{
    arena *pool = arena_new();
    const tensor *centre = tensors_find(set, "centre");
    bool same = centre && tensor_length(centre) == info->channels &&
                note_is(set, "channels", describe_channels(info, pool));
    arena_free(pool);
    return same;
}

/* The size of an array's last axis; 0 if there is none. */
static size_t width(const tensors *set, const char *prefix, const char *name)
{
    const tensor *found = tensors_find(set, prefixed(prefix, name).text);
    return found && found->rank ? found->shape[found->rank - 1] : 0;
}

static bool read_shape(const tensors *set, const char *prefix, variational_shape *shape,
                       filterd_error *error)
{
    if (!note_is(set, "engine", ENGINE))
        return filterd_fail(error, 0, "these are not weights of the variational engine");
    if (!note_is(set, "version", VERSION))
        return filterd_fail(error, 0,
                            "these variational weights are not of version " VERSION
                            ", which this filterd reads");
    *shape = (variational_shape){.states = width(set, prefix, "lq"),
                                 .channels = width(set, prefix, "lr"),
                                 .hidden = width(set, prefix, "drift.w1")};
    full_name key = prefixed(prefix, "posterior");
    if (note_is(set, key.text, variational_posterior_names[VARIATIONAL_RECURRENT]))
        shape->posterior = VARIATIONAL_RECURRENT;
    else if (!note_is(set, key.text, variational_posterior_names[VARIATIONAL_STRUCTURED]))
        return filterd_fail(error, 0, "the weights name no known posterior");
    if (!shape->states || shape->states > VARIATIONAL_MAX_STATES || !shape->channels ||
        shape->channels > FILTERD_MAX_CHANNELS || shape->hidden > VARIATIONAL_MAX_HIDDEN ||
        shape->hidden % VARIATIONAL_HIDDEN_UNIT)
        return filterd_fail(error, 0, "no model has %zu states, %zu channels and %zu hidden units",
                            shape->states, shape->channels, shape->hidden);
    return true;
}

static bool read_array(const tensors *set, const char *prefix, const array *item,
                       filterd_error *error)
{
    const double *data = tensors_require(set, prefixed(prefix, item->name).text, TENSOR_F64,
                                         item->rank, item->shape, error);
    if (!data)
        return false;
    for (size_t i = 0; i < item->shape[0] * (item->rank == 2 ? item->shape[1] : 1); i++) {
        if (item->positive && data[i] <= 0)
            return filterd_fail(error, 0, "'%s' holds %g, but must be positive", item->name,
                                data[i]);
        item->data[i] = data[i];
    }
    return true;
}

variational_model *variational_weights_read(const tensors *set, const char *prefix,
                                            filterd_error *error)
{
    variational_shape shape;
    if (!read_shape(set, prefix, &shape, error))
        return NULL;
    variational_model *model = variational_model_new(&shape, &(variational_units){0});
    array arrays[MAX_ARRAYS];
    size_t count = list_arrays(model, arrays);
    for (size_t i = 0; i < count; i++) {
        if (!read_array(set, prefix, &arrays[i], error)) {
            free(model);
            return NULL;
        }
    }
    return model;
}
