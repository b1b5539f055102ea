#include "clients/filterctl/files/printer.h"

#include <math.h>
#include <stdio.h>

#include "proto/text/csv.h"
#include "proto/text/json.h"
#include "proto/text/number.h"
#include "proto/text/timestamp.h"

/* One walk over a model's columns writes either their names or their values. */
typedef struct {
    filterd_bytes *out;
    bool header;
    const double *values;
    const estimate_printer *printer;
} csv_line;

static void add_cell(csv_line *line, const char *prefix, const char *name, const char *suffix,
                     double value)
{
    filterd_bytes_append(line->out, ",", 1);
    if (!line->header) {
        csv_append_number(line->out, value);
        return;
    }
    char text[FILTERD_MAX_FORMULA + 32];
    snprintf(text, sizeof text, "%s%s%s", prefix, name, suffix);
    csv_append_text(line->out, text);
}

static void add_law(csv_line *line, const char *prefix, const char *name, size_t mean, size_t cov,
                    size_t i, size_t size)
{
    add_cell(line, prefix, name, "", line->values[mean + i]);
    add_cell(line, prefix, name, "_sd", sqrt(line->values[cov + i * size + i]));
}

static void add_engine(csv_line *line, const filterd_model_info *info, filterd_engine_kind kind)
{
    static const char *const prefixes[FILTERD_ENGINES] = {"", "filterformer_", "variational_"};
    const filterd_engine_layout *at = &info->layout.engine[kind];
    const char *prefix = prefixes[kind];
    /* The variational engine's own coordinates mean nothing to a reader; its channels do. */
    if (at->denoised_mean)
        for (size_t i = 0; i < info->channels; i++)
            add_law(line, prefix, info->channel_names[i], at->denoised_mean, at->denoised_cov, i,
                    info->channels);
    else
        for (size_t i = 0; i < at->states; i++)
            add_law(line, prefix, info->spec->state.items[i].text, at->mean, at->cov, i,
                    at->states);
    if (at->nis) {
        add_cell(line, prefix, "nis", "", line->values[at->nis]);
        add_cell(line, prefix, "loglik", "", line->values[at->loglik]);
    }
    if (at->w2)
        add_cell(line, prefix, "w2", "", line->values[at->w2]);
}

static void add_numbers(csv_line *line, const filterd_model_info *info, uint64_t alarms)
{
    for (size_t i = 0; i < info->channels; i++)
        add_cell(line, "y_", info->channel_names[i], "", line->values[i]);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        add_engine(line, info, kind);
    for (size_t i = 0; i < info->outputs; i++)
        add_cell(line, "out_", info->spec->outputs.items[i].name.text, "",
                 line->values[info->layout.out + i]);
    for (size_t i = 0; i < info->alarms; i++)
        add_cell(line, "alarm_", info->spec->alarms.items[i].name.text, "",
                 (double)(alarms >> i & 1));
    if (line->printer->judges_silence)
        add_cell(line, "alarm_", "silent", "", line->printer->silent);
}

static void update_header(estimate_printer *printer, const filterd_model_info *info,
                          const double *values)
{
    filterd_bytes header = {0};
    filterd_bytes_printf(&header, "stream,seq,t,time");
    add_numbers(&(csv_line){&header, true, values, printer}, info, 0);
    filterd_bytes_printf(&header, ",flags\n");
    if (header.size != printer->header.size ||
        memcmp(header.data, printer->header.data, header.size) != 0)
        fwrite(header.data, 1, header.size, stdout);
    filterd_bytes_free(&printer->header);
    printer->header = header;
    memcpy(printer->hash, info->hash, sizeof printer->hash);
}

static void add_plain_cell(filterd_bytes *out, const char *text)
{
    filterd_bytes_append(out, ",", 1);
    filterd_bytes_append(out, text, strlen(text));
}

static void write_csv(estimate_printer *printer, const filterd_model_info *info, const char *stream,
                      const filterd_estimate *estimate)
{
    filterd_bytes *out = &printer->line;
    char text[TIMESTAMP_SIZE];
    csv_append_text(out, stream);
    number_format_whole(estimate->seq, text);
    add_plain_cell(out, text);
    add_plain_cell(out, timestamp_format_seconds(estimate->t, text));
    add_plain_cell(out, timestamp_format_iso(estimate->t, text));
    add_numbers(&(csv_line){out, false, estimate->values, printer}, info, estimate->alarms);
    filterd_bytes_append(out, ",", 1);
    for (unsigned bit = 0, count = 0; bit < FILTERD_FLAG_COUNT; bit++)
        if (estimate->flags >> bit & 1)
            filterd_bytes_printf(out, "%s%s", count++ ? " " : "", filterd_flag_name(bit));
}

void printer_add(estimate_printer *printer, const filterd_model_info *info, const char *stream,
                 const filterd_estimate *estimate)
{
    filterd_bytes *line = &printer->line;
    line->size = 0;
    if (printer->csv && (!printer->header.size || strcmp(printer->hash, info->hash) != 0))
        update_header(printer, info, estimate->values);
    if (printer->csv)
        write_csv(printer, info, stream, estimate);
    else
        filterd_json_estimate(line, info, stream, estimate);
    filterd_bytes_append(line, "\n", 1);
    fwrite_unlocked(line->data, 1, line->size, stdout);
}

void printer_free(estimate_printer *printer)
{
    filterd_bytes_free(&printer->header);
    filterd_bytes_free(&printer->line);
}
