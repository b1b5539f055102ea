#include "clients/filterctl/files/commands.h"

const cli_command *const files_commands[] = {&check_command, &run_command, &simulate_command, NULL};
