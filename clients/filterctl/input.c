#include "clients/filterctl/input.h"

#include <stdlib.h>

#include "proto/model/load.h"
#include "proto/rpc/names.h"
#include "proto/text/file_fields.h"
#include "proto/text/merge.h"

int input_take(const cli_command *command, cli_arguments arguments, tick_input *input)
{
    const journal_selection *journal = &input->journal;
    const filterd_recording_options *file = &input->reading;
    if (arguments.count) {
        input->model = arguments.items[0];
        input->files = (cli_arguments){arguments.count - 1, arguments.items + 1};
    }
    filterd_error error;
    if (!journal->dir && (journal->pattern || journal->from))
        return cli_wrong_call(command, "--streams and --from go with --journal");
    if (journal->dir && input->files.count)
        return cli_wrong_call(command, "--journal takes the place of a recording");
    if (journal->dir && input->model &&
        (file->time || file->key || file->columns || file->time_format || file->time_unit ||
         file->delimiter || file->decimal || file->zone || file->missing.count ||
         file->one_series || file->spread))
        return cli_wrong_call(command, "of the flags for a FILE, --journal takes only --map");
    if (journal->pattern &&
        !names_check_pattern(journal->pattern, strlen(journal->pattern), &error))
        return cli_wrong_call(command, "--streams: %s", error.message);
    return CLI_DONE;
}

tick_source *input_open(const tick_input *input, const filterd_wanted *wanted, filterd_error *error)
{
    cli_arguments files = input->files;
    if (files.count > 1 ||
        file_fields_are_spread(files.items, files.count, &input->reading, wanted))
        return merge_open(files.items, files.count, &input->reading, wanted, error);
    if (files.count)
        return tick_source_file(files.items[0], &input->reading, wanted, error);
    journal_selection selection = input->journal;
    char *name = filterd_model_name(input->model);
    selection.model = name;
    tick_source *source = journal_ticks_open(&selection, &input->reading, wanted, error);
    free(name);
    return source;
}
