#include "core/fit/fit.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "clients/filterctl/files/commands.h"
#include "core/base/arena.h"
#include "proto/model/load.h"
#include "proto/model/params_csv.h"
#include "proto/model/spec_yaml.h"
#include "proto/text/dataset.h"
#include "proto/text/file.h"
#include "proto/text/json.h"

#define PROGRESS_SECONDS 0.2 /* between updates on a terminal */
#define LOG_SECONDS 10.0     /* and between lines elsewhere */

typedef struct {
    const char *key;
    const double *values; /* per parameter; NaN where the stream has none of its own */
    bool fitted;
} own_row;

typedef struct {
    const char *path, *recording, *output;
    bool json, shared;
    filterd_recording_options file;

    filterd_source source;
    filterd_model *model;
    const filterd_spec *spec;
    filterd_dataset data;
    arena *pool;
    fit_result all, one;
    filterd_bytes report;
    size_t row_count;
    own_row *rows;

    const char *stage;
    bool terminal;
    double shown_at;
} fit_job;

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void show_progress(void *context, size_t evaluations, double loglik)
{
    fit_job *job = context;
    double now = seconds_now();
    if (now - job->shown_at < (job->terminal ? PROGRESS_SECONDS : LOG_SECONDS))
        return;
    job->shown_at = now;
    fprintf(stderr, "%s: log-likelihood %.4f after %zu evaluations%s", job->stage, loglik,
            evaluations, job->terminal ? "\033[K\r" : "\n");
}

static bool fit_series(fit_job *job, const filterd_series *series, size_t count,
                       const double *start, fit_result *out, filterd_error *error)
{
    fit_options options = {.start = start, .progress = show_progress, .context = job};
    bool ok = fit_model(job->spec, series, count, &options, out, error);
    if (job->terminal)
        fputs("\033[K", stderr);
    if (ok && !out->converged)
        fprintf(stderr, "%s: note: the likelihood was still rising; it may have no maximum\n",
                job->stage);
    return ok;
}

/* Leaves the object open. */
static void report_json(fit_job *job, const fit_result *result)
{
    filterd_bytes *out = &job->report;
    filterd_json_raw(out, "{\"loglik\":");
    filterd_json_number(out, result->loglik);
    filterd_bytes_printf(out, ",\"ticks\":%zu,\"outliers\":%zu,\"converged\":%s,\"params\":{",
                         result->scored, result->outliers, result->converged ? "true" : "false");
    for (size_t i = 0, count = 0; i < job->spec->param_count; i++) {
        if (!job->spec->params[i].fit)
            continue;
        filterd_json_raw(out, count++ ? "," : "");
        filterd_json_string(out, job->spec->params[i].name.text);
        filterd_json_raw(out, ":{\"value\":");
        filterd_json_number(out, result->values[i]);
        filterd_json_raw(out, ",\"se\":");
        filterd_json_number(out, result->se[i]);
        filterd_json_raw(out, "}");
    }
    filterd_json_raw(out, "}");
}

static void report_table(fit_job *job, const fit_result *result, const char *title)
{
    filterd_bytes *out = &job->report;
    filterd_bytes_printf(out, "%s: log-likelihood %.4f over %zu ticks", title, result->loglik,
                         result->scored);
    if (result->outliers)
        filterd_bytes_printf(out, ", without %zu that the gate skips", result->outliers);
    else
        filterd_bytes_printf(out, ", from %.4f", result->start_loglik);
    filterd_bytes_printf(out, "\n  %-24s %14s  %s\n", "parameter", "value", "standard error");
    for (size_t i = 0; i < job->spec->param_count; i++) {
        const filterd_param *param = &job->spec->params[i];
        double value = result->values[i];
        if (!param->fit)
            continue;
        filterd_bytes_printf(out, "  %-24s %14.9g  ", param->name.text, value);
        if (isnan(result->se[i]))
            filterd_bytes_printf(out, "%s\n",
                                 value == param->min || value == param->max
                                     ? "none: at its bound"
                                     : "none: the data do not determine it");
        else
            filterd_bytes_printf(out, "%.4g\n", result->se[i]);
    }
}

static int compare_rows(const void *a, const void *b)
{
    const own_row *first = a, *second = b;
    int order = strcmp(first->key, second->key);
    return order ? order : first->fitted - second->fitted;
}

static double *add_row(fit_job *job, const char *key, bool fitted)
{
    double *values = arena_alloc(job->pool, job->spec->param_count, sizeof *values);
    for (size_t i = 0; i < job->spec->param_count; i++)
        values[i] = NAN;
    job->rows[job->row_count++] = (own_row){key, values, fitted};
    return values;
}

static void fit_streams(fit_job *job)
{
    job->rows =
        arena_alloc(job->pool, job->data.count + job->spec->own_params.rows, sizeof *job->rows);
    filterd_json_raw(&job->report, job->json ? ",\"streams\":{" : "");
    for (size_t k = 0; k < job->data.count; k++) {
        const filterd_series *series = &job->data.series[k];
        filterd_error error;
        job->stage =
            arena_printf(job->pool, "%s (%zu of %zu)", series->key, k + 1, job->data.count);
        if (!fit_series(job, series, 1, job->all.values, &job->one, &error)) {
            fprintf(stderr, "%s: not fitted: %s\n", series->key, error.message);
            continue;
        }
        if (job->json) {
            filterd_json_raw(&job->report, job->row_count ? "," : "");
            filterd_json_string(&job->report, series->key);
            filterd_json_raw(&job->report, ":");
            report_json(job, &job->one);
            filterd_json_raw(&job->report, "}");
        } else {
            report_table(job, &job->one, series->key);
        }
        double *values = add_row(job, series->key, true);
        for (size_t i = 0; i < job->spec->param_count; i++)
            values[i] = job->spec->params[i].fit ? job->one.values[i] : NAN;
    }
    filterd_json_raw(&job->report, job->json ? "}" : "");
}

/* The fitted rows, laid over those that the model already has. */
static void write_own_params(fit_job *job, filterd_bytes *out)
{
    const filterd_spec *spec = job->spec;
    const filterd_param_table *old = &spec->own_params;
    for (size_t i = 0; i < old->rows; i++) {
        double *values = add_row(job, old->keys[i], false);
        for (size_t j = 0; j < old->columns; j++)
            values[old->param[j]] = old->values[i * old->columns + j];
    }
    qsort(job->rows, job->row_count, sizeof *job->rows, compare_rows);

    filterd_param_table own = {.param = arena_alloc(job->pool, spec->param_count, sizeof(size_t))};
    for (size_t i = 0; i < spec->param_count; i++) {
        bool wanted = spec->params[i].fit;
        for (size_t j = 0; j < old->columns; j++)
            wanted |= old->param[j] == i;
        if (wanted)
            own.param[own.columns++] = i;
    }
    own.keys = arena_alloc(job->pool, job->row_count, sizeof *own.keys);
    own.values = arena_alloc(job->pool, job->row_count * own.columns, sizeof *own.values);
    for (const own_row *row = job->rows; row < job->rows + job->row_count; row++) {
        bool first = !own.rows || strcmp(row->key, own.keys[own.rows - 1]) != 0;
        own.rows += first;
        own.keys[own.rows - 1] = row->key;
        for (size_t j = 0; j < own.columns; j++)
            if (first || !isnan(row->values[own.param[j]]))
                own.values[(own.rows - 1) * own.columns + j] = row->values[own.param[j]];
    }
    filterd_params_write(spec, &own, out);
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
    filterd_bytes yaml = {0}, own = {0};
    bool ok = filterd_spec_rewrite(job->spec, old[FILTERD_PART_YAML].data,
                                   old[FILTERD_PART_YAML].size, job->all.values, &yaml, error);
    if (!ok)
        filterd_error_locate(error, job->path);
    if (job->row_count)
        write_own_params(job, &own);
    ok = ok && write_part(job, FILTERD_PART_YAML, &yaml, error) &&
         write_part(job, FILTERD_PART_PARAMS, own.size ? &own : &old[FILTERD_PART_PARAMS], error);
    filterd_bytes_free(&yaml);
    filterd_bytes_free(&own);
    return ok;
}

static void name_refusal(void *context, const filterd_series *series, size_t tick,
                         const filterd_layout *layout, const filterd_estimate *estimate)
{
    (void)layout;
    const fit_job *job = context;
    if (estimate->status != FILTERD_ACCEPTED)
        fprintf(stderr, "%s:%d: refused: %s: %s\n", job->recording, series->lines[tick],
                filterd_status_code(estimate->status), estimate->cause);
}

static bool load(fit_job *job, filterd_error *error)
{
    if (!filterd_source_read(job->path, &job->source, error) ||
        !(job->model = filterd_model_from_source(&job->source, job->path, NULL, error)))
        return false;
    const filterd_model_info *info = filterd_model_describe(job->model);
    filterd_wanted wanted = {0};
    job->spec = info->spec;
    filterd_wanted_add_fields(&wanted, job->spec);
    if (!filterd_dataset_load(job->recording, &job->file, &wanted, &job->data, error))
        return false;
    likelihood *data = likelihood_new(job->spec, job->data.series, job->data.count);
    likelihood_at(data, info->params, name_refusal, job, &(likelihood_sum){0}, NULL);
    likelihood_free(data);
    return true;
}

static bool run_job(fit_job *job, filterd_error *error)
{
    if (!load(job, error))
        return false;
    job->stage = job->file.key ? "All streams together" : "Fitted";
    job->shown_at = seconds_now();
    if (!fit_series(job, job->data.series, job->data.count, NULL, &job->all, error)) {
        filterd_error_locate(error, job->path);
        return false;
    }
    if (job->json)
        report_json(job, &job->all);
    else
        report_table(job, &job->all, job->stage);
    if (job->file.key && !job->shared)
        fit_streams(job);
    filterd_json_raw(&job->report, job->json ? "}\n" : "");

    /* The estimates are shown even if they cannot be saved. */
    size_t estimates = job->report.size;
    bool ok = !job->output || write_model(job, error);
    fwrite(job->report.data, 1, ok ? job->report.size : estimates, stdout);
    return ok;
}

static int fit_main(const cli_command *self, int argc, char **argv)
{
    fit_job job = {.terminal = isatty(STDERR_FILENO)};
    const cli_option options[] = {
        {"output,o", CLI_TEXT, &job.output, "OUT.yaml",
         "write the fitted model; may be MODEL.yaml"},
        {"json", CLI_FLAG, &job.json, NULL, "print the estimates as JSON"},
        {"shared", CLI_FLAG, &job.shared, NULL, "with --key, only one set of values for all"},
        {0},
    };
    cli_arguments arguments = cli_parse(self, argc, argv, options, &job.file, 2, 2);
    job.path = arguments.items[0];
    job.recording = arguments.items[1];

    filterd_error error;
    job.pool = arena_new();
    bool ok = run_job(&job, &error);
    filterd_bytes_free(&job.report);
    filterd_dataset_free(&job.data);
    filterd_model_release(job.model);
    filterd_source_free(&job.source);
    arena_free(job.pool);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command fit_command = {
    "fit",
    "MODEL.yaml FILE",
    "Estimate a model's parameters by maximum likelihood",
    "Fits the parameters marked `fit: true`, within their min and max, and writes the model\n"
    "back with its comments and layout. With --key, OUT.yaml gets the values that suit all\n"
    "streams together and OUT.params.csv each stream's own.\n",
    fit_main,
};
