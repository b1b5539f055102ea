/* What filterctl does with a daemon's data directory. */
#pragma once

#include "clients/filterctl/cli.h"
#include "clients/filterctl/files/printer.h"

extern const cli_command audit_command;

typedef struct {
    const char *dir;
    const char *pattern; /* or NULL */
    uint64_t from;
} backtest_options;

/* `run --journal`. Returns the exit status. */
int backtest_run(const cli_command *command, const backtest_options *options,
                 estimate_printer *printer);
