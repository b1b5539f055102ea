/* Trained weights store this hash, so what goes into it must stay as it is. */

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "core/model/build.h"

static uint64_t add_text(uint64_t hash, const char *text)
{
    return XXH64(text, strlen(text), hash);
}

/* Twelve digits, since another machine's libm may fold a constant a rounding apart. */
static uint64_t add_number(uint64_t hash, double value)
{
    char text[32] = "0";
    if (value != 0)
        snprintf(text, sizeof text, "%.12g", value);
    return add_text(hash, text);
}

static uint64_t add_formula(uint64_t hash, const formula *f)
{
    return f->code ? add_text(hash, f->code) : add_number(hash, f->value);
}

uint64_t fingerprint_of(const filterd_model *model)
{
    const filterd_model_info *info = &model->info;
    const reference_system *sys = &model->system;
    const uint64_t shape[] = {(uint64_t)info->spec->time_unit,
                              info->fields,
                              info->channels,
                              info->states,
                              info->features,
                              sys->n,
                              sys->noises,
                              sys->steps,
                              info->spec->prior.kind};
    uint64_t hash = XXH64(shape, sizeof shape, 0);
    for (size_t j = 0; j < info->channels; j++)
        hash = add_formula(hash, &model->channels[j]);
    for (size_t i = 0; i < info->features; i++) {
        const model_feature *feature = &model->features[i];
        hash = add_number(add_number(hash, feature->kind), (double)feature->source);
        hash = add_formula(hash, &feature->scale);
    }
    for (size_t i = 0; info->spec->resolution.count && i < info->fields; i++)
        hash = add_formula(hash, &model->field_steps[i]);
    for (size_t i = 0; i < sys->size; i++)
        hash = add_number(hash, sys->value[i]);
    for (const model_stage *stage = model->stages; stage < model->stages + STAGES; stage++)
        for (size_t i = 0; i < stage->entry_count; i++) {
            hash = add_number(hash, (double)stage->entries[i].coefficient);
            hash = add_formula(hash, &stage->formulas[stage->entries[i].formula]);
        }
    if (!info->has_reference || info->exact)
        return hash;
    for (size_t i = 0; i < model->terms.count; i++) {
        hash = add_number(hash, (double)model->terms.items[i].coefficient);
        hash = add_formula(hash, &model->terms.items[i].formula);
    }
    for (size_t j = 0; j < info->channels; j++)
        hash = add_number(hash, info->channel_periods[j]);
    return add_formula(add_formula(hash, &model->terms.move_tails), &model->terms.read_tails);
}
