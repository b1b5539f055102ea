/* What the subcommands share: their description, option parsing and exit statuses. */
#pragma once

#include <stdint.h>

#include "core/base/error.h"
#include "proto/text/recording.h"

enum {
    CLI_DONE = 0,
    CLI_FAILED = 1,
    CLI_WRONG_CALL = 2
};

typedef struct cli_command {
    const char *name;
    const char *usage;   /* what follows the name: "MODEL.yaml FILE" */
    const char *summary; /* one line for the list of commands */
    const char *details; /* more for --help, each line ended by \n; or NULL */
    int (*run)(const struct cli_command *self, int argc, char **argv); /* argv[0] is the name */
} cli_command;

extern const cli_command init_command, fit_command, check_command, run_command, simulate_command,
    audit_command, train_command, eval_command;
extern const cli_command live_feed, live_tail, live_status, live_reload, live_get, live_reset,
    live_forecast, live_smooth, live_history, live_alarms, live_bench;

/* What an option's target points to. It keeps its value if the option is not given. */
typedef enum {
    CLI_FLAG,     /* bool */
    CLI_TEXT,     /* const char * */
    CLI_COUNT,    /* uint64_t; may be written 1e6 */
    CLI_NUMBER,   /* double, finite */
    CLI_DURATION, /* int64_t nanoseconds; a bare number is seconds */
    CLI_REPEATED, /* filterd_strings, one item each time */
} cli_kind;

typedef struct {
    const char *name; /* without dashes; "output,o" also takes -o */
    cli_kind kind;
    void *target;
    const char *value; /* its placeholder in --help; NULL for a flag */
    const char *help;
} cli_option;

typedef struct {
    size_t count;
    char **items;
} cli_arguments;

/* Reads options, which end with {0}, and returns the least to most arguments that remain. With
 * `recording`, also fills that in from the flags that describe a FILE, logging to standard error.
 * Exits after --help or a wrong call, so it comes before anything that needs cleaning up. */
cli_arguments cli_parse(const cli_command *command, int argc, char **argv,
                        const cli_option *options, filterd_recording_options *recording,
                        size_t least, size_t most);

/* These print a line on standard error and return the exit status. */
int cli_wrong_call(const cli_command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int cli_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
int cli_report(const filterd_error *error);
