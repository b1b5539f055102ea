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

/* [a, b], with long lines folded under the bracket. */
static void write_list(filterd_bytes *out, const char *before, const filterd_text *entries,
                       size_t count, const char *after)
{
    filterd_bytes_printf(out, "%s[", before);
    int indent = (int)column_now(out);
    for (size_t i = 0; i < count; i++)
        if (i && column_now(out) + strlen(entries[i].text) + sizeof ", ]}" > LINE_WIDTH)
            filterd_bytes_printf(out, ",\n%*s%s", indent, "", entries[i].text);
        else
            filterd_bytes_printf(out, "%s%s", i ? ", " : "", entries[i].text);
    filterd_bytes_printf(out, "]%s\n", after);
}

static void write_block(filterd_bytes *out, const char *key, const filterd_block *block)
{
    if (block->form == FILTERD_BLOCK_ABSENT)
        return;
    filterd_bytes_printf(out, "  %s:", key);
    if (block->form == FILTERD_BLOCK_SCALAR)
        filterd_bytes_printf(out, " %s\n", block->entries->text);
    else if (block->form == FILTERD_BLOCK_LIST)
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
    write_list(out, "state: ", spec->state.items, spec->state.count, "");
    write_params(out, model);
    for (size_t i = 0; i < spec->feature_count; i++)
        filterd_bytes_printf(out, "%s  %s: {variance: %s, tau: %s}\n", i ? "" : "features:\n",
                             spec->features[i].name.text, spec->features[i].channel.text,
                             spec->features[i].scale.text);
    filterd_bytes_printf(out, "signal:   # d state = (a0 + a1 state) dt + b1 dW\n");
    write_block(out, "a0", &spec->signal.a0);
    write_block(out, "a1", &spec->signal.a1);
    write_block(out, "b1", &spec->signal.b1);
    filterd_bytes_printf(out, "samples:  # reading = H state + noise of variance R\n");
    write_block(out, "H", &spec->samples.H);
    write_block(out, "R", &spec->samples.R);
    filterd_bytes_printf(out, spec->prior.kind == FILTERD_PRIOR_DIFFUSE
                                  ? "prior: diffuse  # unknown until the first readings\n"
                                  : "prior:    # at the first tick; inf is unknown\n");
    write_block(out, "mean", &spec->prior.mean);
    write_block(out, "cov", &spec->prior.cov);
    filterd_bytes_printf(out, "# gate: {sigmas: 5, recover: 5}  # would skip lone spikes\n");
}
