#include "clients/filterctl/cli.h"

const cli_command *const live_commands[] = {NULL};
