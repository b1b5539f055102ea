#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "clients/filterctl/cli.h"
#include "clients/filterctl/files/printer.h"
#include "clients/filterctl/input.h"
#include "clients/filterctl/journal/commands.h"
#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/base/progress.h"
#include "core/engine/engine.h"
#include "proto/model/load.h"
#include "proto/text/timestamp.h"

typedef struct {
    filterd_stream *stream;
    const char *name, *key;
    bool begun, silent;
    int64_t heard; /* the time of its last reading, or else of its first tick */
} run_stream;

typedef struct {
    const char *only_key; /* of the one stream of a recording without --key */
    bool smooth;
    estimate_printer printer;

    char *model_name;
    filterd_model *model;
    const filterd_model_info *info;
    filterd_engine *engine;
    filterd_wanted wanted;
    tick_source *source;
    arena *names;
    run_stream *streams;
    size_t stream_count, accepted;
    size_t silences;
    const char *first_silent; /* the stream, and since when */
    int64_t first_silence;

    size_t count; /* of the batch */
    filterd_tick ticks[FILTERD_MAX_BATCH];
    source_row rows[FILTERD_MAX_BATCH];
    double *values;
} run_state;

/* A recording has no clock but its ticks' times, so `silent` goes by those. */
static void judge_silence(run_state *run, run_stream *each, const filterd_estimate *estimate)
{
    int64_t limit = run->info->spec->silent;
    if (each->begun && !each->silent && estimate->t > each->heard &&
        (uint64_t)estimate->t - (uint64_t)each->heard >= (uint64_t)limit) {
        each->silent = true;
        if (!run->silences++) {
            run->first_silent = each->name;
            run->first_silence = each->heard + limit;
        }
    }
    bool reading = false;
    for (size_t j = 0; j < run->info->channels; j++)
        reading |= !isnan(estimate->values[j]);
    if (reading || !each->begun)
        each->heard = estimate->t;
    each->begun = true;
    run->printer.silent = each->silent &= !reading;
}

static void print(run_state *run, run_stream *each, const filterd_estimate *estimate)
{
    if (run->printer.judges_silence)
        judge_silence(run, each, estimate);
    printer_add(&run->printer, run->info, each->name, estimate);
}

static void run_batch(run_state *run)
{
    if (!run->count)
        return;
    const filterd_estimate *estimates = filterd_engine_run(run->engine, run->ticks, run->count);
    for (size_t i = 0; i < run->count; i++) {
        const filterd_estimate *estimate = &estimates[i];
        const source_row *row = &run->rows[i];
        if (estimate->status != FILTERD_ACCEPTED) {
            filterd_error refusal;
            filterd_error_set(&refusal, 0, "%s: %s", filterd_status_code(estimate->status),
                              estimate->cause);
            run->source->refuse(run->source, row, refusal.message);
            continue;
        }
        run->accepted++;
        if (!run->smooth)
            print(run, &run->streams[row->row.stream], estimate);
    }
    run->count = 0;
}

static bool add_stream(run_state *run, const char *key, filterd_error *error)
{
    size_t count = run->stream_count;
    filterd_stream *stream = filterd_stream_new(run->model, key);
    if (!stream)
        return filterd_fail(error, 0, "out of memory after %zu streams", count);
    if ((count & (count - 1)) == 0)
        run->streams = memory_resize(run->streams, 2 * count + 1, sizeof *run->streams);
    run->streams[run->stream_count++] =
        (run_stream){stream, arena_printf(run->names, "%s.%s", run->model_name, key),
                     .key = arena_strdup(run->names, key)};
    return true;
}

static bool print_smoothed(run_state *run, run_stream *each, filterd_error *error)
{
    size_t count;
    if (!run->smooth || !filterd_stream_seq(each->stream))
        return true;
    filterd_estimate *estimates =
        filterd_engine_smooth(run->engine, each->stream, SIZE_MAX, &count, error);
    if (!estimates)
        return filterd_fail(error, 0, "%s: %s", each->name, error->message);
    for (size_t j = 0; j < count; j++) {
        PROGRESS("printing stream %zu of %zu, %d%%", (size_t)(each - run->streams) + 1,
                 run->stream_count, progress_percent(j, count));
        print(run, each, &estimates[j]);
    }
    free(estimates);
    return true;
}

/* Either break ends the stream's history, so what it has is smoothed first. */
static bool start_anew(run_state *run, run_stream *each, source_break why, filterd_error *error)
{
    run_batch(run);
    if (!print_smoothed(run, each, error))
        return false;
    if (why == SOURCE_RESET) {
        filterd_stream_reset(each->stream);
        return true;
    }
    filterd_stream_free(each->stream);
    each->begun = each->silent = false;
    each->stream = filterd_stream_new(run->model, each->key);
    return each->stream || filterd_fail(error, 0, "out of memory");
}

static bool filter_rows(run_state *run, filterd_error *error)
{
    size_t fields = run->info->fields;
    tick_source *source = run->source;
    source_row given;
    const filterd_row *row = &given.row;
    filterd_read result;
    while ((result = source->next(source, &given, error)) == FILTERD_READ_ROW) {
        if (row->stream == run->stream_count &&
            !add_stream(run, row->key ? row->key : run->only_key, error))
            break;
        run_stream *owner = &run->streams[row->stream];
        if (given.before != SOURCE_GOES_ON && !start_anew(run, owner, given.before, error))
            break;
        double *values = run->values + run->count * fields;
        memcpy(values, row->values, fields * sizeof *values);
        run->rows[run->count] = given;
        run->ticks[run->count++] = (filterd_tick){owner->stream, row->t, values};
        bool idle = source->ready && !source->ready(source);
        if (idle || run->count == FILTERD_MAX_BATCH)
            run_batch(run);
        if ((idle && fflush(stdout) != 0) || ferror_unlocked(stdout))
            return filterd_fail(error, 0, "cannot write the output: %s", strerror(errno));
    }
    run_batch(run);
    bool ok = result == FILTERD_READ_END;
    for (size_t i = 0; ok && i < run->stream_count; i++)
        ok = print_smoothed(run, &run->streams[i], error);
    return ok;
}

static bool load_model(run_state *run, const char *path, filterd_error *error)
{
    filterd_source source;
    if (!filterd_source_read(path, &source, error))
        return false;
    filterd_model_options options = {.history = run->smooth ? SIZE_MAX : 0};
    run->model = filterd_model_from_source(&source, path, &options, error);
    filterd_source_free(&source);
    if (!run->model)
        return false;
    run->info = filterd_model_describe(run->model);
    if (run->info->warning)
        fprintf(stderr, "%s: note: %s\n", path, run->info->warning);
    run->printer.judges_silence = run->info->spec->silent != 0;
    run->model_name = filterd_model_name(path);
    run->engine = filterd_engine_new(run->model);
    run->values = memory_new(FILTERD_MAX_BATCH * run->info->fields, sizeof *run->values);
    return true;
}

static bool run_input(run_state *run, const tick_input *input, filterd_error *error)
{
    filterd_wanted_add_fields(&run->wanted, run->info->spec);
    if (!(run->source = input_open(input, &run->wanted, error)) || !filter_rows(run, error))
        return false;
    size_t refused = run->source->refused(run->source);
    if (!run->accepted)
        return filterd_fail(error, 0, "every row was refused");
    if (refused)
        fprintf(stderr, "%zu of %zu rows refused\n", refused, refused + run->accepted);
    char time[TIMESTAMP_SIZE];
    if (run->silences)
        fprintf(stderr, "the alarm `silent` turned on %zu time%s, first for %s at %s\n",
                run->silences, run->silences > 1 ? "s" : "", run->first_silent,
                timestamp_format_iso(run->first_silence, time));
    return true;
}

static void free_run(run_state *run)
{
    for (size_t i = 0; i < run->stream_count; i++)
        filterd_stream_free(run->streams[i].stream);
    if (run->source)
        run->source->close(run->source);
    if (run->model) {
        filterd_engine_free(run->engine);
        filterd_model_release(run->model);
    }
    printer_free(&run->printer);
    arena_free(run->names);
    free(run->streams);
    free(run->values);
    free(run->model_name);
}

static int run_main(const cli_command *self, int argc, char **argv)
{
    run_state run = {.only_key = "default"};
    const char *format = "json";
    tick_input input = {0};
    const cli_option options[] = {
        {"format", CLI_TEXT, &format, "FORMAT", "json (the default) or csv"},
        {"smooth", CLI_FLAG, &run.smooth, NULL, "estimate each tick from all the data"},
        {"stream", CLI_TEXT, &run.only_key, "KEY", "without --key, the one stream's key"},
        INPUT_OPTIONS(input),
        {0},
    };
    cli_arguments arguments = cli_parse(self, argc, argv, options, &input.reading, 0, SIZE_MAX);
    run.printer.csv = strcasecmp(format, "csv") == 0;
    if (!run.printer.csv && strcasecmp(format, "json") != 0)
        return cli_wrong_call(self, "--format takes json or csv, not '%s'", format);
    if (input_take(self, arguments, &input) != CLI_DONE)
        return CLI_WRONG_CALL;
    if (input.journal.dir && !input.model)
        return run.smooth ? cli_wrong_call(self, "--smooth needs a model")
                          : backtest_run(&input.journal, &run.printer);
    if (!input_is_given(&input))
        return cli_wrong_call(self, "it takes a model and a recording");

    filterd_error error;
    run.names = arena_new();
    bool ok = load_model(&run, input.model, &error) && run_input(&run, &input, &error);
    free_run(&run);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command run_command = {
    "run",
    "MODEL.yaml FILE...",
    "Filter a recording, without a daemon",
    "Takes the rows in file order and prints one estimate a line. Refused rows are named\n"
    "on standard error, and the rest go on. With --smooth the estimates come at the end,\n"
    "stream by stream.\n\n" INPUT_HELP
    "With --journal and no model, it repeats what the daemon computed.\n",
    run_main,
};
