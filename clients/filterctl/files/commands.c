#include "clients/filterctl/files/commands.h"
#include "clients/filterctl/journal/commands.h"

const cli_command *const files_commands[] = {&init_command, &fit_command,      &check_command,
                                             &run_command,  &simulate_command, &audit_command,
                                             NULL};
