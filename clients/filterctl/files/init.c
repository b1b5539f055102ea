#include <math.h>
#include <sys/stat.h>

#include "clients/filterctl/files/commands.h"
#include "clients/filterctl/files/hint.h"
#include "clients/filterctl/files/search.h"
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
    const filterd_series *series; /* the longest stream */
    const char *names[FILTERD_MAX_WANTED];
    size_t count, columns[FILTERD_MAX_WANTED]; /* those to model */
} init_state;

static bool load(init_state *init, filterd_error *error)
{
    csv_row listed = init->fields ? table_split(init->pool, init->fields, ",") : (csv_row){0};
    if (listed.count > FILTERD_MAX_CHANNELS)
        return filterd_fail(error, 0, "--fields takes at most %d names", FILTERD_MAX_CHANNELS);
    for (size_t i = 0; i < listed.count; i++)
        filterd_wanted_add(&init->wanted, listed.cells[i], false);
    if (!filterd_dataset_load(init->path, &init->file, &init->wanted, &init->data, error))
        return false;
    init->series = init->data.series;
    for (size_t i = 1; i < init->data.count; i++)
        if (init->data.series[i].count > init->series->count)
            init->series = &init->data.series[i];
    draft_name_fields(listed.count ? init->wanted.names : (const char *const *)init->data.columns,
                      init->data.width, init->pool, init->names);
    return true;
}

static bool check_rows(const init_state *init, filterd_error *error)
{
    const filterd_series *series = init->series;
    size_t backwards = 0;
    int line = 0;
    int64_t newest = INT64_MIN;
    for (size_t i = 0; i < series->count; i++) {
        if (series->t[i] < newest && !backwards++)
            line = series->lines[i];
        newest = series->t[i] > newest ? series->t[i] : newest;
    }
    if (series->count < SEARCH_LEAST_READINGS)
        return filterd_fail(error, 0,
                            "%s: too few rows: there are %zu, and choosing a model takes %d",
                            init->path, series->count, SEARCH_LEAST_READINGS);
    if (3 * backwards > series->count)
        return filterd_fail(error, 0,
                            "%s:%d: the time runs backwards here, and %zu of %zu rows are out of "
                            "order. Sort them oldest first or, if the file holds several streams, "
                            "give --key COLUMN",
                            init->path, line, backwards, series->count);
    if (init->data.count > 1)
        printf("Choosing on the longest of %zu streams, %s.\n", init->data.count, series->key);
    if (backwards)
        printf("Skipping %zu rows whose time runs backwards, the first on line %d.\n", backwards,
               line);
    return true;
}

/* A column of both 0 and 1 and nothing else labels the rows, and is no measurement. */
static bool is_label(const filterd_series *series, size_t column)
{
    bool zero = false, one = false;
    for (size_t i = 0; i < series->count; i++) {
        double value = series->values[i * series->width + column];
        if (value != 0 && value != 1 && !isnan(value))
            return false;
        zero |= value == 0;
        one |= value == 1;
    }
    return zero && one;
}

static bool pick_columns(init_state *init, filterd_error *error)
{
    for (size_t i = 0; i < init->data.width; i++)
        if (!init->fields && is_label(init->series, i))
            printf("%s: left out, as it holds only 0 and 1; --fields takes it.\n", init->names[i]);
        else
            init->columns[init->count++] = i;
    if (init->count > FILTERD_MAX_CHANNELS)
        return filterd_fail(error, 0,
                            "%s: a model takes %d of these %zu columns; give --fields A,B",
                            init->path, FILTERD_MAX_CHANNELS, init->count);
    return init->count || filterd_fail(error, 0, "%s: no column is left to model", init->path);
}

static void print_report(const draft_field *field, const search_report *report, arena *pool)
{
    printf("%s: %s\n  log-likelihood a reading, on the last %zu of %zu:\n", field->name,
           draft_describe(field, pool), report->held_out, report->readings);
    for (size_t i = 0; i < report->count; i++)
        if (isfinite(report->trials[i].loglik))
            printf("  %c %9.3f  %s\n", i == report->chosen ? '*' : ' ',
                   report->trials[i].loglik / (double)report->held_out,
                   draft_describe(&report->trials[i].field, pool));
}

/* A column whose name had to change beyond recognition needs a --map from now on. */
static void map_if_renamed(init_state *init, size_t column)
{
    const char *name = init->names[column], *header = init->data.columns[column];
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

static bool search_columns(init_state *init, draft *model, filterd_error *error)
{
    search_plan plan = search_plan_for(init->series, init->count, false);
    search_report report;
    *model = (draft){plan.time_unit, 0, arena_alloc(init->pool, init->count, sizeof(draft_field))};
    for (size_t i = 0; i < init->count; i++) {
        size_t column = init->columns[i];
        draft_field field = {.name = init->names[column]};
        if (search_column(init->series, column, &plan, &field, &report, error)) {
            print_report(&field, &report, init->pool);
            map_if_renamed(init, column);
            model->fields[model->count++] = field;
        } else if (init->fields || init->count == 1) {
            return filterd_fail(error, 0, "%s: cannot model %s: %s", init->path, field.name,
                                error->message);
        } else {
            printf("%s: left out, as %s.\n", field.name, error->message);
        }
        fflush(stdout);
    }
    return model->count || filterd_fail(error, 0, "%s: no column is left to model", init->path);
}

static bool write_model(const init_state *init, const draft *model, filterd_error *error)
{
    filterd_bytes text = {0};
    draft_write(model, &text);
    bool ok = filterd_file_write(init->output, text.data, text.size, error);
    filterd_bytes_free(&text);
    if (!ok)
        return false;
    printf("\nWrote %s. Next, ", init->output);
    if (init->data.count > 1) {
        printf("fit each stream's own parameters:\n");
        hint_command("fit", init->output, init->path, &init->file);
        hint_word("-o");
        hint_word(init->output);
        printf("\nThen ");
    }
    printf("filter the recording:\n");
    hint_command("run", init->output, init->path, &init->file);
    printf(" --format csv\n");
    return true;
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
    draft model;
    init.pool = arena_new();
    bool ok = load(&init, &error) && check_rows(&init, &error) && pick_columns(&init, &error) &&
              search_columns(&init, &model, &error) && write_model(&init, &model, &error);
    filterd_dataset_free(&init.data);
    arena_free(init.pool);
    return ok ? CLI_DONE : cli_report(&error);
}

const cli_command init_command = {
    "init",
    "FILE -o MODEL.yaml",
    "Pick and fit a model for a recording",
    "For each numeric column it tries a level, a trend, mean reversion, seasons and\n"
    "path-dependent volatility, and keeps the one that best predicts held-out readings.\n",
    init_main,
};
