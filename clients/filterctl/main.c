#include <cblas.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "clients/filterctl/cli.h"
#include "clients/filterctl/status_line.h"
#include "core/base/memory.h"

static const struct {
    const char *title;
    const cli_command *commands[16]; /* ends with NULL */
} groups[] = {
    {"Models and recordings",
     {&init_command, &fit_command, &check_command, &run_command, &simulate_command,
      &audit_command}},
    {"Learned engines", {&train_command, &eval_command}},
    {"A running daemon",
     {&live_feed, &live_tail, &live_status, &live_reload, &live_get, &live_reset, &live_forecast,
      &live_smooth, &live_history, &live_alarms, &live_bench}},
};

static void print_commands(FILE *out)
{
    fputs("Usage: filterctl COMMAND [OPTIONS] [ARGUMENTS]\n", out);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        fprintf(out, "\n%s:\n", groups[i].title);
        for (const cli_command *const *command = groups[i].commands; *command; command++)
            fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
    }
    fputs("\n'filterctl COMMAND --help' describes a command; --version gives the version.\n"
          "Exit status: 0 done, 1 failed, 2 wrong call.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const cli_command *const *command = groups[i].commands; *command; command++)
            if (strcmp((*command)->name, argv[0]) == 0)
                return (*command)->run(*command, argc, argv);
    cli_fail("unknown command '%s'. See 'filterctl --help'.", argv[0]);
    return CLI_WRONG_CALL;
}

/* Ends OpenBLAS's threads. A build that has none lacks it. */
int blas_thread_shutdown_(void) __attribute__((weak));

int main(int argc, char **argv)
{
    /* The matrices are too small to gain from threads, and one thread keeps results repeatable.
     * OpenBLAS has already started one for each core, and each would spin for a tenth of a second.
     */
    openblas_set_num_threads(1);
    if (blas_thread_shutdown_)
        blas_thread_shutdown_();

    /* Rows that are being typed must not be written over. */
    bool typed = false;
    for (int i = 1; i < argc; i++)
        typed |= !strcmp(argv[i], "-") && isatty(STDIN_FILENO);
    if (argc > 1 && !typed)
        status_line_start(argv[1]);

    /* A write for each 4 KB, as is usual, would be a tenth of what `run` costs. */
    static char output[64 * 1024];
    setvbuf(stdout, output, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF, sizeof output);

    if (argc < 2) {
        print_commands(stderr);
        return CLI_WRONG_CALL;
    }
    int status = CLI_DONE;
    bool help = !strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h");
    if (help && argc > 2)
        status = dispatch(2, (char *[]){argv[2], "--help", NULL});
    else if (help)
        print_commands(stdout);
    else if (!strcmp(argv[1], "--version"))
        puts("filterctl " FILTERD_VERSION);
    else
        status = dispatch(argc - 1, argv + 1);

    if ((fflush(stdout) != 0 || ferror(stdout)) && status == CLI_DONE)
        return cli_fail("cannot write the output: %s", strerror(errno));
    return status;
}
