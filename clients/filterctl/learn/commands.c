#include "clients/filterctl/cli.h"

const cli_command *const learn_commands[] = {NULL};
