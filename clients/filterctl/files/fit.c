#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "clients/filterctl/cli.h"
#include "clients/filterctl/input.h"
#include "proto/model/fit_json.h"
#include "proto/model/load.h"
#include "proto/model/params_csv.h"
#include "proto/model/spec_yaml.h"
#include "proto/text/dataset.h"
#include "proto/text/file.h"
#include "proto/text/timestamp.h"

typedef struct {
    const char *path, *output;
    bool json, shared;
    tick_input input;

    filterd_source source;
    filterd_model *model;
    const filterd_spec *spec;
    filterd_dataset dataset;
    likelihood data;
    arena *pool;
    fit_result all;
    filterd_bytes report;
    filterd_bytes own; /* the text of OUT.params.csv, if streams were fitted */
} fit_job;

static void report_table(fit_job *job, const fit_result *result, const char *title)
{
    filterd_bytes *out = &job->report;
    filterd_bytes_printf(out, "%s: log-likelihood %.4f over %zu ticks, from %.4f", title,
                         result->loglik, result->scored, result->start_loglik);
    if (result->outliers)
        filterd_bytes_printf(out, "; the gate drops readings of %zu", result->outliers);
    filterd_bytes_printf(out, "\n  %-24s %14s  %s\n", "parameter", "value", "standard error");
    for (size_t i = 0; i < job->spec->param_count; i++) {
        const filterd_param *param = &job->spec->params[i];
        double value = result->values[i];
        if (!param->fit)
            continue;
        filterd_bytes_printf(out, "  %-24s %14.9g  ", param->name.text, value);
        if (result->params[i].held)
            filterd_bytes_printf(out, "none: held at the readings' rounding\n");
        else if (!isnan(result->params[i].se))
            filterd_bytes_printf(out, "%.4g\n", result->params[i].se);
        else if (value == param->min || value == param->max)
            filterd_bytes_printf(out, "none: at its bound\n");
        else
            filterd_bytes_printf(out, "none: the data do not determine it\n");
    }
}

static int by_key_then_longest(const void *a, const void *b)
{
    const filterd_series *x = a, *y = b;
    int order = strcmp(x->key, y->key);
    return order ? order : (x->count < y->count) - (x->count > y->count);
}

/* A journal's stream has a series for each time that it started anew. Its longest stands for it. */
static void keep_longest_series(fit_job *job)
{
    size_t count = job->data.count, kept = 0;
    filterd_series *series = arena_alloc(job->pool, count, sizeof *series);
    qsort(memcpy(series, job->data.series, count * sizeof *series), count, sizeof *series,
          by_key_then_longest);
    for (size_t k = 0; k < count; k++)
        if (!kept || strcmp(series[kept - 1].key, series[k].key) != 0)
            series[kept++] = series[k];
    job->data.series = series;
    job->data.count = kept;
}

static const stream_fit *fit_streams(fit_job *job)
{
    if (job->input.journal.dir)
        keep_longest_series(job);
    const stream_fit *fits = fit_each_stream(&job->data, &job->all, job->pool);
    size_t fitted = 0;
    for (size_t k = 0; k < job->data.count; k++) {
        const char *key = job->data.series[k].key;
        if (!fits[k].fitted)
            fprintf(stderr, "%s: not fitted: %s\n", key, fits[k].result.note.message);
        else if (!job->json)
            report_table(job, &fits[k].result, key);
        fitted += fits[k].fitted;
    }
    filterd_param_table own = fit_stream_table(&job->data, fits, job->pool);
    if (fitted)
        filterd_params_write(job->spec, &own, &job->own);
    return fits;
}

static bool write_part(fit_job *job, filterd_part part, const filterd_bytes *text,
                       filterd_error *error)
{
    char *path = filterd_part_path(job->output, part);
    bool ok = !text->size || filterd_file_write(path, text->data, text->size, error);
    if (text->size && !job->json)
        filterd_bytes_printf(&job->report, "Wrote %s.\n", path);
    if (!text->size && access(path, F_OK) == 0)
        fprintf(stderr, "%s: note: its values still override the fitted ones\n", path);
    free(path);
    return ok;
}

static bool write_model(fit_job *job, filterd_error *error)
{
    const filterd_bytes *old = job->source.parts;
    filterd_bytes yaml = {0};
    bool ok = filterd_spec_rewrite(job->spec, old[FILTERD_PART_YAML].data,
                                   old[FILTERD_PART_YAML].size, job->all.values, &yaml, error);
    if (!ok)
        filterd_error_locate(error, job->path);
    ok = ok && write_part(job, FILTERD_PART_YAML, &yaml, error) &&
         write_part(job, FILTERD_PART_PARAMS, job->own.size ? &job->own : &old[FILTERD_PART_PARAMS],
                    error);
    filterd_bytes_free(&yaml);
    return ok;
}

static void name_refusal(void *context, const filterd_series *series, size_t tick,
                         const filterd_model_info *info, const filterd_estimate *estimate)
{
    (void)info;
    const fit_job *job = context;
    if (estimate->status == FILTERD_ACCEPTED)
        return;
    char time[TIMESTAMP_SIZE];
    if (job->input.files.count == 1)
        fprintf(stderr, "%s:%d", job->input.files.items[0], series->lines[tick]);
    else
        fprintf(stderr, "%s at %s", series->key ? series->key : "the tick",
                timestamp_format_iso(series->t[tick], time));
    fprintf(stderr, ": refused: %s: %s\n", filterd_status_code(estimate->status), estimate->cause);
}

static bool load(fit_job *job, filterd_error *error)
{
    if (!filterd_source_read(job->path, &job->source, error) ||
        !(job->model = filterd_model_from_source(&job->source, job->path, NULL, error)))
        return false;
    filterd_wanted wanted = {0};
    job->spec = filterd_model_describe(job->model)->spec;
    filterd_wanted_add_fields(&wanted, job->spec);
    if (!dataset_read(input_open(&job->input, &wanted, error), &job->dataset, error))
        return false;
    job->data = (likelihood){job->spec, job->dataset.series, job->dataset.count};
    likelihood_runner *runner = likelihood_runner_new(job->spec, LIKELIHOOD_SCORES);
    likelihood_runner_report(runner, "checking");
    likelihood_visit(runner, &job->data, NULL, name_refusal, job, NULL);
    likelihood_runner_free(runner);
    return true;
}

static bool run_job(fit_job *job, filterd_error *error)
{
    if (!load(job, error))
        return false;
    job->all = fit_result_new(job->spec, job->pool);
    bool ok = fit_model(&job->data, &(fit_options){.task = "searching"}, &job->all, error);
    if (!ok) {
        filterd_error_locate(error, job->path);
        return false;
    }
    if (*job->all.note.message)
        fprintf(stderr, "%s: note: %s\n", job->path, job->all.note.message);
    const filterd_series *series = job->data.series;
    bool keyed = job->input.reading.key;
    for (size_t k = 1; series->key && k < job->data.count; k++)
        keyed |= strcmp(series[k].key, series->key) != 0;
    if (!job->json)
        report_table(job, &job->all, keyed ? "All streams together" : "Fitted");
    const stream_fit *each = keyed && !job->shared ? fit_streams(job) : NULL;
    if (job->json) {
        fit_json(&job->data, &job->all, each, &job->report);
        filterd_bytes_printf(&job->report, "\n");
    }

    /* The estimates are shown even if they cannot be saved. */
    size_t estimates = job->report.size;
    ok = !job->output || write_model(job, error);
    fwrite(job->report.data, 1, ok ? job->report.size : estimates, stdout);
    return ok;
}

static int fit_main(const cli_command *self, int argc, char **argv)
{
    fit_job job = {0};
    const cli_option options[] = {
        {"output,o", CLI_TEXT, &job.output, "OUT.yaml",
         "write the fitted model; may be MODEL.yaml"},
        {"json", CLI_FLAG, &job.json, NULL, "print the estimates as JSON"},
        {"shared", CLI_FLAG, &job.shared, NULL, "with --key, only one set of values for all"},
        INPUT_OPTIONS(job.input),
        {0},
    };
    cli_arguments arguments = cli_parse(self, argc, argv, options, &job.input.reading, 1, SIZE_MAX);
    if (input_take(self, arguments, &job.input) != CLI_DONE)
        return CLI_WRONG_CALL;
    if (!input_is_given(&job.input))
        return cli_wrong_call(self, "too few arguments");
    job.path = job.input.model;

    filterd_error error;
    job.pool = arena_new();
    bool ok = run_job(&job, &error);
    filterd_bytes_free(&job.report);
    filterd_bytes_free(&job.own);
    filterd_dataset_free(&job.dataset);
    filterd_model_release(job.model);
    filterd_source_free(&job.source);
    arena_free(job.pool);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command fit_command = {
    "fit",
    "MODEL.yaml FILE...",
    "Estimate a model's parameters by maximum likelihood",
    "Fits the parameters marked `fit: true`, within their min and max, and writes the model\n"
    "back with its comments and layout. With --key, OUT.yaml gets the values that suit all\n"
    "streams together and OUT.params.csv each stream's own, pulled towards those.\n\n" INPUT_HELP,
    fit_main,
};
