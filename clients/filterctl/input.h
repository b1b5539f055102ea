/* Where `run`, `fit` and `eval` take their ticks from, as their command lines say it. */
#pragma once

#include "clients/filterctl/cli.h"
#include "proto/journal/ticks.h"

/* Starts as {0}. */
typedef struct {
    const char *model; /* the path */
    cli_arguments files;
    filterd_recording_options reading;
    journal_selection journal;
} tick_input;

/* Three entries for a command's options. */
#define INPUT_OPTIONS(input)                                                                       \
    {"journal", CLI_TEXT, &(input).journal.dir, "DIR", "in place of FILE, a daemon's --data"},     \
        {"streams", CLI_TEXT, &(input).journal.pattern, "PATTERN",                                 \
         "with --journal, only these streams"},                                                    \
    {                                                                                              \
        "from", CLI_COUNT, &(input).journal.from, "CURSOR", "with --journal, only from here on"    \
    }

#define INPUT_HELP                                                                                 \
    "Several files are the fields of one stream, merged by time. Each gives the fields that\n"     \
    "it has columns for, or else the next one in order; FIELD=FILE says which.\n"

/* Takes the model and the files from the arguments. Returns CLI_DONE, or reports a wrong call. */
int input_take(const cli_command *command, cli_arguments arguments, tick_input *input);

static inline bool input_is_given(const tick_input *input)
{
    return input->files.count || input->journal.dir;
}

/* Borrows both arguments. */
tick_source *input_open(const tick_input *input, const filterd_wanted *wanted,
                        filterd_error *error);
