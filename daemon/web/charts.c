#include "daemon/web/charts.h"

#include <math.h>

#include "core/model/deviation.h"
#include "proto/text/json.h"
#include "proto/text/number.h"

/* An entry that is written as a plain number; else NaN. */
static double literal(const filterd_block *block, size_t i, size_t j, size_t columns)
{
    double value = 0;
    if (block->form == FILTERD_BLOCK_ABSENT || (block->form == FILTERD_BLOCK_DIAGONAL && i != j))
        return 0;
    size_t at = block->form == FILTERD_BLOCK_DIAGONAL ? i : i * columns + j;
    return filterd_number_parse(block->entries[at].text, &value) ? value : NAN;
}

/* The state of which this channel is a noisy copy, or NULL. */
static const char *measured_state(const filterd_spec *spec, size_t channel)
{
    const char *found = NULL;
    if (!spec->samples.line || literal(&spec->samples.h0, channel, 0, 1) != 0)
        return NULL;
    for (size_t i = 0; i < spec->state.count; i++) {
        double weight = literal(&spec->samples.H, channel, i, spec->state.count);
        if (weight == 1 && !found)
            found = spec->state.items[i].text;
        else if (weight != 0)
            return NULL;
    }
    return found;
}

/* Whether the first state has the user's units: it is read directly, from a field as it comes. */
static bool state_is_read(const filterd_model_info *info)
{
    const filterd_spec *spec = info->spec;
    for (size_t j = 0; j < info->channels; j++) {
        const char *formula = spec->observe.count ? spec->observe.items[j].value.text : NULL;
        bool plain = !formula;
        for (size_t i = 0; !plain && i < info->fields; i++)
            plain = !strcmp(spec->fields.items[i].text, formula);
        if (plain && measured_state(spec, j) == spec->state.items[0].text)
            return true;
    }
    return false;
}

/* Otherwise an output that is computed from the state is the likeliest to have them. */
static bool outputs_lead(const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    return info->outputs && deviations_apply(model, 0) && !state_is_read(info);
}

charts_headline charts_find_headline(const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    charts_headline found = {.name = info->channel_names[0]};
    memcpy(found.hash, info->hash, sizeof found.hash);
    if (outputs_lead(model)) {
        found.name = info->spec->outputs.items[0].name.text;
        found.place = info->layout.out;
    } else if (info->has_reference) {
        found.name = info->spec->state.items[0].text;
        found.place = info->layout.engine[FILTERD_REFERENCE].mean;
    }
    return found;
}

void charts_write_hints(filterd_bytes *out, const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    filterd_bytes_printf(out, "\"hash\":\"%s\",\"outputs_lead\":%s,\"measures\":[", info->hash,
                         outputs_lead(model) ? "true" : "false");
    for (size_t j = 0; j < info->channels; j++) {
        filterd_json_raw(out, j ? "," : "");
        filterd_json_string(out, measured_state(info->spec, j));
    }
    filterd_json_raw(out, "],\"adapted\":[");
    for (size_t i = 0, count = 0; i < info->spec->param_count; i++)
        if (info->spec->params[i].adapt) {
            filterd_json_raw(out, count++ ? "," : "");
            filterd_json_string(out, info->spec->params[i].name.text);
        }
    filterd_json_raw(out, "],\"periods\":{\"channels\":");
    filterd_json_vector(out, info->channel_periods, info->channel_periods ? info->channels : 0);
    filterd_json_raw(out, ",\"state\":");
    filterd_json_vector(out, info->state_periods, info->state_periods ? info->states : 0);
    filterd_json_raw(out, "}");
}
