#include <math.h>
#include <sys/stat.h>

#include "clients/filterctl/cli.h"
#include "clients/filterctl/files/hint.h"
#include "core/fit/choose.h"
#include "proto/model/draft_yaml.h"
#include "proto/text/cell.h"
#include "proto/text/dataset.h"
#include "proto/text/file.h"
#include "proto/text/table.h"

typedef struct {
    const char *path, *output, *fields;
    bool force;
    filterd_recording_options file;

    arena *pool;
    filterd_wanted wanted;
    filterd_dataset data;
} init_state;

static bool load(init_state *init, filterd_error *error)
{
    csv_row listed = init->fields ? table_split(init->pool, init->fields, ",") : (csv_row){0};
    if (listed.count > FILTERD_MAX_CHANNELS)
        return filterd_fail(error, 0, "--fields takes at most %d names", FILTERD_MAX_CHANNELS);
    for (size_t i = 0; i < listed.count; i++)
        filterd_wanted_add(&init->wanted, listed.cells[i], false);
    return filterd_dataset_load(init->path, &init->file, &init->wanted, &init->data, error);
}

static void print_column(const chosen_column *column, arena *pool)
{
    const candidate_list *list = &column->candidates;
    if (!column->modelled) {
        printf("%s: left out, as %s.\n", column->name, column->cause.message);
        return;
    }
    printf("%s: %s\n  log-likelihood a reading, on the last %zu of %zu:\n", column->name,
           draft_describe(&list->field, pool), list->held_out, list->readings);
    for (size_t i = 0; i < list->count; i++)
        if (isfinite(list->tried[i].loglik))
            printf("  %c %9.3f  %s\n", i == list->chosen ? '*' : ' ',
                   list->tried[i].loglik / (double)list->held_out,
                   draft_describe(&list->tried[i].field, pool));
    const draft_field *field = &list->field;
    if (field->turn)
        printf("  It is an angle, with a full turn of %.5g.\n", field->turn);
    if (field->alarm.tau && field->alarm.steady)
        printf("  It is steady. Its alarm is on once its average stays beyond %.15g +- %g.\n",
               field->alarm.mean, field->alarm.limit);
    else if (field->alarm.tau)
        printf(
            "  It is not steady, so its alarm sees only a move that keeps surprising the model.\n");
    if (list->spikes) {
        printf("  %s %zu spike%s, on line", field->gated ? "The gate skips" : "It has",
               list->spikes, list->spikes > 1 ? "s" : "");
        for (size_t i = 0; i < list->spikes && i < CANDIDATES_NAMED_SPIKES; i++)
            printf("%s %d",
                   !i                     ? (list->spikes > 1 ? "s" : "")
                   : i + 1 < list->spikes ? ","
                                          : " and",
                   list->spike_lines[i]);
        printf("%s.\n", list->spikes > CANDIDATES_NAMED_SPIKES ? " and others" : "");
        if (!field->gated)
            printf(
                "  A gate would drop another column's real moves; --fields models them apart.\n");
    }
}

static void print_reach(const filterd_series *series)
{
    double seconds = series_span(series) / 1e9;
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"years", 365.25 * 86400},
                 {"days", 86400},
                 {"hours", 3600},
                 {"minutes", 60},
                 {"seconds", 1}};
    size_t i = 0;
    while (units[i].seconds > 1 && seconds < 2 * units[i].seconds)
        i++;
    printf(
        "\nThe alarms take this recording as calm. It spans %.4g %s, so a healthy change that is\n"
        "slower or rarer than that will turn them on too.\n",
        seconds / units[i].seconds, units[i].name);
}

/* A column whose name had to change beyond recognition needs a --map from now on. */
static void map_if_renamed(init_state *init, size_t column, const char *name)
{
    const char *header = init->data.columns[column];
    filterd_strings *map = &init->file.map;
    int match = cell_name_match(header, name);
    for (size_t i = 0; i < init->data.width; i++)
        if (i != column && cell_name_match(init->data.columns[i], name) >= match)
            match = 0;
    for (size_t i = 0; i < map->count; i++)
        match |= strncasecmp(map->items[i], name, strlen(name)) == 0 &&
                 map->items[i][strlen(name)] == '=';
    if (!match && map->count < FILTERD_MAX_STRINGS)
        map->items[map->count++] = arena_printf(init->pool, "%s=%s", name, header);
}

static bool write_model(const init_state *init, const draft_model *model, filterd_error *error)
{
    filterd_bytes text = {0};
    draft_write(model, &text);
    bool ok = filterd_file_write(init->output, text.data, text.size, error);
    filterd_bytes_free(&text);
    if (!ok)
        return false;
    printf("\nWrote %s. Next, filter the recording:\n", init->output);
    hint_command("run", init->output, init->path, &init->file);
    printf(" --format csv\n");
    return true;
}

static bool choose_and_write(init_state *init, filterd_error *error)
{
    const filterd_dataset *data = &init->data;
    const char *const *headers =
        init->fields ? init->wanted.names : (const char *const *)data->columns;
    choose_options options = {.every_column = init->fields, .for_many = init->file.key};
    model_choice choice;
    bool ok = choose_model(data->series, data->count, headers, &options, &choice, error);
    if (!ok)
        filterd_error_locate(error, init->path);
    if (ok && data->count > 1)
        printf("Choosing on the longest of %zu streams, %s.\n", data->count, choice.series->key);
    if (ok && choice.backwards)
        printf("Skipping %zu rows whose time runs backwards, the first on line %d.\n",
               choice.backwards, choice.backwards_line);
    for (size_t i = 0; ok && i < data->width; i++) {
        print_column(&choice.columns[i], init->pool);
        if (choice.columns[i].modelled)
            map_if_renamed(init, i, choice.columns[i].name);
    }
    if (ok && options.for_many)
        printf("\nEach stream learns the sizes of its own noises while it is served.\n");
    if (ok && choice.model.spec->alarms.count)
        print_reach(choice.series);
    ok = ok && write_model(init, &choice.model, error);
    choice_free(&choice);
    return ok;
}

static int init_main(const cli_command *self, int argc, char **argv)
{
    init_state init = {0};
    const cli_option options[] = {
        {"output,o", CLI_TEXT, &init.output, "MODEL.yaml", "where to write the model"},
        {"fields", CLI_TEXT, &init.fields, "A,B", "the columns to model (default: all numeric)"},
        {"force", CLI_FLAG, &init.force, NULL, "replace MODEL.yaml if it exists"},
        {0},
    };
    init.path = cli_parse(self, argc, argv, options, &init.file, 1, 1).items[0];
    if (!init.output)
        return cli_wrong_call(self, "-o MODEL.yaml is missing");
    if (init.file.map.count && !init.fields)
        return cli_wrong_call(self, "--map needs --fields, to name the fields");
    struct stat old;
    if (!init.force && stat(init.output, &old) == 0 && old.st_size > 0)
        return cli_fail("%s exists; --force replaces it", init.output);

    filterd_error error;
    init.pool = arena_new();
    bool ok = load(&init, &error) && choose_and_write(&init, &error);
    filterd_dataset_free(&init.data);
    arena_free(init.pool);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command init_command = {
    "init",
    "FILE -o MODEL.yaml",
    "Pick and fit a model for a recording",
    "For each numeric column it tries a level, a trend, mean reversion, seasons and\n"
    "path-dependent volatility, and keeps the one that best predicts held-out readings.\n"
    "It gates spikes, and writes an alarm for each column that turns on when it stays unlike\n"
    "the recording. With --key it writes a model that each stream adapts to itself.\n",
    init_main,
};
