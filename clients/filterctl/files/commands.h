/* The commands that work on models and recordings, with no daemon. */
#pragma once

#include "clients/filterctl/cli.h"

extern const cli_command init_command, fit_command, check_command, run_command, simulate_command;
