#include "proto/model/draft_yaml.h"

#include <math.h>

#include "core/base/duration.h"
#include "proto/text/number.h"

#define LINE_WIDTH 100

static size_t column_now(const filterd_bytes *out)
{
    const uint8_t *newline = memrchr(out->data, '\n', out->size);
    return (size_t)(out->data + out->size - newline - 1);
}

/* A formula's further lines are indented, which YAML reads as one line. */
static void write_formula(filterd_bytes *out, const char *before, const char *text)
{
    filterd_bytes_printf(out, "%s", before);
    int indent = (int)column_now(out);
    for (; *text; text++)
        filterd_bytes_printf(out, "%c%*s", *text, *text == '\n' ? indent : 0, "");
}

/* [a, b], with long lines folded under the bracket. */
static void write_list(filterd_bytes *out, const char *before, const filterd_text *entries,
                       size_t count, const char *after)
{
    filterd_bytes_printf(out, "%s[", before);
    int indent = (int)column_now(out);
    for (size_t i = 0; i < count; i++) {
        if (i && column_now(out) + strlen(entries[i].text) + sizeof ", ]}" > LINE_WIDTH)
            filterd_bytes_printf(out, ",\n%*s", indent, "");
        else if (i)
            filterd_bytes_printf(out, ", ");
        write_formula(out, "", entries[i].text);
    }
    filterd_bytes_printf(out, "]%s\n", after);
}

static void write_block(filterd_bytes *out, const char *key, const filterd_block *block)
{
    if (block->form == FILTERD_BLOCK_ABSENT)
        return;
    filterd_bytes_printf(out, "  %s:", key);
    if (block->form == FILTERD_BLOCK_SCALAR) {
        write_formula(out, " ", block->entries->text);
        filterd_bytes_printf(out, "\n");
    } else if (block->form == FILTERD_BLOCK_LIST)
        write_list(out, " ", block->entries, block->rows, "");
    else if (block->form == FILTERD_BLOCK_DIAGONAL)
        write_list(out, " {diag: ", block->entries, block->rows, "}");
    else if (block->rows == 1)
        write_list(out, " [", block->entries, block->cols, "]");
    else
        for (size_t i = 0; i < block->rows; i++)
            write_list(out, i ? "    - " : "\n    - ", block->entries + i * block->cols,
                       block->cols, "");
}

/* Writes nothing for an infinite value, as a missing bound is. */
static void write_number(filterd_bytes *out, const char *before, double value)
{
    char text[FILTERD_NUMBER_SIZE];
    filterd_number_format(value, text);
    if (isfinite(value))
        filterd_bytes_printf(out, "%s%s", before, text);
}

static void write_param(filterd_bytes *out, const filterd_param *param)
{
    filterd_bytes_printf(out, "\n  %s: ", param->name.text);
    write_number(out, param->fit ? "{value: " : "", param->value);
    if (!param->fit)
        return;
    filterd_bytes_printf(out, ", fit: true");
    write_number(out, ", min: ", param->min);
    write_number(out, ", max: ", param->max);
    if (param->adapt)
        filterd_bytes_printf(out, ", adapt: %u", param->adapt);
    filterd_bytes_printf(out, "}");
}

static void write_params(filterd_bytes *out, const draft_model *model)
{
    const filterd_spec *spec = model->spec;
    filterd_bytes_printf(out, "params:");
    /* Each line with a note is first written and taken back, to find where the notes line up. */
    size_t width = 0, start = out->size;
    for (size_t i = 0; i < spec->param_count; i++, out->size = start) {
        write_param(out, &spec->params[i]);
        width = model->param_notes[i] && column_now(out) > width ? column_now(out) : width;
    }
    for (size_t i = 0; i < spec->param_count; i++) {
        write_param(out, &spec->params[i]);
        if (model->param_notes[i])
            filterd_bytes_printf(out, "%*s  # %s", (int)(width - column_now(out)), "",
                                 model->param_notes[i]);
    }
    filterd_bytes_printf(out, "\n");
}

static void write_pairs(filterd_bytes *out, const char *heading, const filterd_pairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++)
        filterd_bytes_printf(out, "%s  %s: %s\n", i ? "" : heading, pairs->items[i].name.text,
                             pairs->items[i].value.text);
}

static void write_features(filterd_bytes *out, const filterd_spec *spec)
{
    for (size_t i = 0; i < spec->feature_count; i++) {
        const filterd_feature *feature = &spec->features[i];
        bool counts = feature->kind == FILTERD_FEATURE_INNOVATION;
        filterd_bytes_printf(out, "%s  %s: {%s: %s, %s: %s}\n", i ? "" : "features:\n",
                             feature->name.text,
                             counts                                 ? "innovation"
                             : feature->kind == FILTERD_FEATURE_EMA ? "ema"
                                                                    : "variance",
                             feature->channel.text, counts ? "ticks" : "tau", feature->scale.text);
    }
}

static void write_alarms(filterd_bytes *out, const filterd_spec *spec)
{
    char delay[DURATION_SIZE];
    for (size_t i = 0; i < spec->alarms.count; i++)
        filterd_bytes_printf(out, "%s  %s:\n    when: %s\n    until: %s\n    for: %s\n",
                             i ? "" : "alarms:   # on while a channel is unlike the recording\n",
                             spec->alarms.items[i].name.text, spec->alarms.items[i].value.text,
                             spec->alarm_rules[i].until.text,
                             duration_format(spec->alarm_rules[i].delay, delay));
}

void draft_write(const draft_model *model, filterd_bytes *out)
{
    const filterd_spec *spec = model->spec;
    for (size_t i = 0; i < spec->fields.count; i++)
        filterd_bytes_printf(out, "# %s: %s, read with noise.\n", spec->fields.items[i].text,
                             model->field_notes[i]);
    char duration[DURATION_SIZE];
    filterd_bytes_printf(out, "format: 1\ntime_unit: %s",
                         duration_format(spec->time_unit, duration));
    write_list(out, "\nfields: ", spec->fields.items, spec->fields.count, "");
    write_pairs(out, "resolution:  # the step that readings are rounded to\n", &spec->resolution);
    write_pairs(out, "angles:   # a full turn\n", &spec->angles);
    write_list(out, "state: ", spec->state.items, spec->state.count, "");
    write_params(out, model);
    write_features(out, spec);
    filterd_bytes_printf(out, "signal:   # d state = (a0 + a1 state) dt + b1 dW\n");
    write_block(out, "a0", &spec->signal.a0);
    write_block(out, "a1", &spec->signal.a1);
    write_block(out, "b1", &spec->signal.b1);
    filterd_bytes_printf(out, "samples:  # reading = h0 + H state + noise of variance R\n");
    write_block(out, "h0", &spec->samples.h0);
    write_block(out, "H", &spec->samples.H);
    write_block(out, "R", &spec->samples.R);
    filterd_bytes_printf(out, spec->prior.kind == FILTERD_PRIOR_DIFFUSE
                                  ? "prior: diffuse  # unknown until the first readings\n"
                                  : "prior:    # at the first tick; inf is unknown\n");
    write_block(out, "mean", &spec->prior.mean);
    write_block(out, "cov", &spec->prior.cov);
    if (spec->gate.line)
        filterd_bytes_printf(
            out, "gate: {sigmas: %g, recover: %u}  # skips a spike, but follows a lasting jump\n",
            spec->gate.sigmas, spec->gate.recover);
    write_alarms(out, spec);
}
