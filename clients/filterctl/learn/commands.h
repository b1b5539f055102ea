#pragma once

#include "clients/filterctl/cli.h"

extern const cli_command train_command, eval_command;
