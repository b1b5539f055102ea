#include "clients/filterctl/learn/commands.h"

const cli_command *const learn_commands[] = {&train_command, &eval_command, NULL};
