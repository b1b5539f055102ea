#include <inttypes.h>
#include <stdio.h>

#include "clients/filterctl/journal/commands.h"
#include "proto/journal/audit.h"

static void print_problem(void *context, const char *message)
{
    (void)context;
    puts(message);
}

static int run(const cli_command *self, int argc, char **argv)
{
    cli_arguments arguments = cli_parse(self, argc, argv, (cli_option[]){{0}}, NULL, 1, 1);
    journal_audit audit = {.dir = arguments.items[0], .report = print_problem};
    filterd_error error;
    if (!journal_audit_run(&audit, &error))
        return cli_report(&error);
    printf("journal      %" PRIu64 " ticks in %zu segments, at positions %" PRIu64 " to %" PRIu64
           "\n",
           audit.ticks, audit.segments, audit.first, audit.end);
    printf("checkpoints  %zu\nmodels       %zu\n", audit.checkpoints, audit.models);
    if (audit.lost_bytes)
        printf("lost         %" PRIu64 " bytes of journal\n", audit.lost_bytes);
    if (!audit.problems) {
        puts("no damage");
        return CLI_DONE;
    }
    fflush(stdout);
    return cli_fail("%s is damaged. Restore those files from a backup, or start filterd once with "
                    "--recover to go on without what they held",
                    audit.dir);
}

const cli_command audit_command = {"audit", "DIR",
                                   "Check every checksum in a daemon's data directory",
                                   "Changes nothing, and exits with 1 if it finds damage.\n", run};
