#include "core/variational/model.h"

#include <string.h>

#include "core/base/memory.h"

#define NOISE_HIDDEN 8      /* a variance is harder to estimate than a mean, so it gets fewer */
#define POSTERIOR_HIDDEN 48 /* the cell has to learn a whole filter step */

const char *const variational_posterior_names[] = {"structured", "recurrent", NULL};

static size_t reserve(variational_model *model, size_t count)
{
    model->count += count;
    return model->count - count;
}

static void add_net(variational_model *model, variational_net_kind kind, size_t inputs,
                    size_t hidden, size_t outputs)
{
    variational_net *net = &model->nets[kind];
    *net = (variational_net){.inputs = inputs, .hidden = hidden, .outputs = outputs};
    net->w1 = reserve(model, (1 + inputs) * hidden);
    net->w2 = reserve(model, outputs * variational_terms(net));
}

static void lay_out(variational_model *model)
{
    size_t d = model->shape.states, m = model->shape.channels, hidden = model->shape.hidden;
    model->prior_mean = reserve(model, d);
    model->prior_root = reserve(model, variational_triangle(d));
    model->lq = reserve(model, d);
    model->lr = reserve(model, m);
    add_net(model, VARIATIONAL_DRIFT, d + 1, hidden, d);
    add_net(model, VARIATIONAL_EMISSION, d, hidden, m);
    if (hidden)
        add_net(model, VARIATIONAL_NOISE, d, NOISE_HIDDEN, m);
    if (model->shape.posterior == VARIATIONAL_RECURRENT) {
        size_t s = VARIATIONAL_MEMORY, law = d + variational_triangle(d);
        add_net(model, VARIATIONAL_CELL, s + 2 * m + 1, POSTERIOR_HIDDEN, 2 * s);
        add_net(model, VARIATIONAL_MARGINAL, s, 0, law);
        add_net(model, VARIATIONAL_KERNEL, s + d + 1, POSTERIOR_HIDDEN, law);
    }
}

static size_t model_bytes(const variational_model *model)
{
    return sizeof *model + model->count * sizeof(double);
}

variational_model *variational_model_new(const variational_shape *shape,
                                         const variational_units *units)
{
    variational_model header = {.shape = *shape, .units = *units};
    lay_out(&header);
    for (size_t i = 0; i < shape->states; i++)
        header.pace[i] = 1;
    return memcpy(memory_new(1, model_bytes(&header)), &header, sizeof header);
}

variational_model *variational_model_copy(const variational_model *model)
{
    return memcpy(memory_new(1, model_bytes(model)), model, model_bytes(model));
}
