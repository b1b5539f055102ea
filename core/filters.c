/* Chooses a model's reference filter. A new kind is one line of the table. */

#include "core/base/memory.h"
#include "core/model/compiled.h"
#include "core/nonlinear/nonlinear.h"
#include "core/reference/reference.h"

static bool solved_exactly(const filterd_model *model)
{
    return model->info.exact && !model->particles;
}

static bool any_system(const filterd_model *model)
{
    return model->info.has_reference;
}

/* The first that suits the model is taken. */
static const struct {
    bool (*suits)(const filterd_model *model);
    filter *(*make)(filterd_model *model, filterd_error *error);
} references[] = {
    {solved_exactly, reference_new},
    {any_system, nonlinear_new},
};

filterd_model *filterd_model_new(const filterd_spec *spec, const filterd_model_options *options,
                                 filterd_error *error)
{
    filterd_error unwanted;
    error = error ? error : &unwanted;
    filterd_model *model = model_compile(spec, options, error);
    for (size_t i = 0; model && i < COUNT_OF(references); i++) {
        if (!references[i].suits(model))
            continue;
        filter *made = references[i].make(model, error);
        if (!made) {
            filterd_model_release(model);
            return NULL;
        }
        filter_attach(model, FILTERD_REFERENCE, made);
        break;
    }
    return model;
}
