/* What filterctl does with a daemon's data directory. */
#pragma once

#include "clients/filterctl/cli.h"
#include "clients/filterctl/files/printer.h"
#include "proto/journal/ticks.h"

/* `run --journal` without a model: what the daemon computed, again. Returns the exit status. */
int backtest_run(const journal_selection *options, estimate_printer *printer);
