#include "clients/filterctl/cli.h"

const cli_command *const files_commands[] = {NULL};
