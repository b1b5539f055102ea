#include <inttypes.h>
#include <stdio.h>

#include "clients/filterctl/journal/commands.h"
#include "proto/journal/history.h"
#include "proto/rpc/names.h"

typedef struct {
    const char *pattern;
    estimate_printer *printer;
} backtest;

static bool wants(void *context, const char *name)
{
    const backtest *run = context;
    return !run->pattern || names_match(run->pattern, name);
}

static void print_estimate(void *context, const char *name, const filterd_model *model,
                           const filterd_estimate *estimate)
{
    printer_add(((backtest *)context)->printer, filterd_model_describe(model), name, estimate);
}

static void print_notice(void *context, const char *message)
{
    (void)context;
    fprintf(stderr, "note: %s\n", message);
}

static bool replay(journal_history *history, uint64_t from, filterd_error *error)
{
    if (history->from > from)
        fprintf(stderr, "note: the ticks before cursor %" PRIu64 " are no longer kept\n",
                history->from);
    journal_status status = JOURNAL_OK;
    while (status == JOURNAL_OK && !ferror(stdout))
        status = journal_history_step(history, error);
    if (fflush(stdout) != 0 || ferror(stdout))
        return journal_io_failed(error, "write", "the output");
    return status == JOURNAL_END && journal_reader_check_end(&history->reader, from, error);
}

int backtest_run(const journal_selection *options, estimate_printer *printer)
{
    filterd_error error;
    backtest run = {options->pattern, printer};
    journal_history *history = journal_history_open(
        &(journal_history_options){.dir = options->dir,
                                   .from = options->from,
                                   .listener = {wants, print_estimate, .context = &run},
                                   .notice = print_notice},
        &error);
    bool ok = history && replay(history, options->from, &error);
    journal_history_close(history);
    printer_free(printer);
    return ok ? CLI_DONE : cli_report(&error);
}
