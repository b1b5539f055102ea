#include "clients/filterctl/cli.h"

#include <assert.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/duration.h"
#include "proto/text/number.h"

#define MAX_OPTIONS 64
#define MAX_NAME 32
#define FIRST_LONG_CODE 256 /* getopt codes past every letter */

typedef struct {
    size_t count, own; /* the command's own come first */
    cli_option items[MAX_OPTIONS];
    char names[MAX_OPTIONS][MAX_NAME], letters[2 * MAX_OPTIONS + 2];
    struct option longs[MAX_OPTIONS + 1];
} option_table;

static void add_options(option_table *table, const cli_option *options)
{
    for (; options && options->name; options++) {
        size_t i = table->count++, length = strcspn(options->name, ",");
        assert(i < MAX_OPTIONS && length < MAX_NAME);
        int letter = options->name[length] ? options->name[length + 1] : 0;
        bool valued = options->kind != CLI_FLAG;
        table->items[i] = *options;
        memcpy(table->names[i], options->name, length);
        table->longs[i] = (struct option){table->names[i], valued ? required_argument : no_argument,
                                          NULL, letter ? letter : FIRST_LONG_CODE + (int)i};
        if (letter)
            snprintf(strchr(table->letters, 0), 3, "%c%s", letter, valued ? ":" : "");
    }
}

static void add_recording_options(option_table *table, filterd_recording_options *file)
{
    *file = (filterd_recording_options){.log = stderr};
    const cli_option options[] = {
        {"time", CLI_TEXT, &file->time, "COLUMN", "the time's column, or two: DATE,TIME"},
        {"key", CLI_TEXT, &file->key, "COLUMN", "one stream for each value of this column"},
        {"one-series", CLI_FLAG, &file->one_series, NULL,
         "all rows are one stream, whatever they look like"},
        {"columns", CLI_TEXT, &file->columns, "A,B,C", "column names, if there is no header"},
        {"map", CLI_REPEATED, &file->map, "FIELD=COLUMN", "read a field from another column"},
        {"time-format", CLI_TEXT, &file->time_format, "FORMAT",
         "day-first, month-first, spreadsheet, or like '%d.%m.%Y %H:%M'"},
        {"time-unit", CLI_TEXT, &file->time_unit, "UNIT",
         "what a bare number counts: ns, us, ms, s, min, h, d"},
        {"zone", CLI_TEXT, &file->zone, "ZONE", "of local times, like Europe/Berlin or +02:00"},
        {"spread", CLI_FLAG, &file->spread, NULL, "space rows that share a time evenly"},
        {"missing", CLI_REPEATED, &file->missing, "VALUE", "a value that means none, like -999"},
        {"delimiter", CLI_TEXT, &file->delimiter, "CHAR", "between cells; also `tab` or `space`"},
        {"decimal", CLI_TEXT, &file->decimal, "CHAR", "the decimal mark, . or ,"},
        {0},
    };
    add_options(table, options);
}

static void print_help(const cli_command *command, const option_table *table)
{
    printf("Usage: filterctl %s [OPTIONS] %s\n\n%s.\n", command->name, command->usage,
           command->summary);
    if (command->details)
        printf("\n%s", command->details);
    printf("\nOptions:\n");
    for (size_t i = 0; i < table->count; i++) {
        const cli_option *option = &table->items[i];
        char letter[8] = "", spelling[2 * MAX_NAME + 16];
        if (i == table->own)
            printf("\nFILE is CSV, or - for standard input. Where its layout is not found by "
                   "itself:\n");
        if (table->longs[i].val < FIRST_LONG_CODE)
            snprintf(letter, sizeof letter, "-%c, ", table->longs[i].val);
        snprintf(spelling, sizeof spelling, "%s--%s %s", letter, table->names[i],
                 option->value ? option->value : "");
        printf("  %-22s  %s\n", spelling, option->help);
    }
}

static bool parse_count(const char *text, uint64_t *count)
{
    char *end;
    long double value = strtold(text, &end);
    if (end == text || *end || !(value >= 0 && value < 0x1p64L) || value != floorl(value))
        return false;
    *count = (uint64_t)value;
    return true;
}

/* NULL, or what the text should have been. */
static const char *store(const cli_option *option, const char *text)
{
    switch (option->kind) {
    case CLI_FLAG:
        *(bool *)option->target = true;
        return NULL;
    case CLI_TEXT:
        *(const char **)option->target = text;
        return NULL;
    case CLI_COUNT:
        return parse_count(text, option->target) ? NULL : "a whole number, 0 or more";
    case CLI_NUMBER:
        return filterd_number_parse(text, option->target) && isfinite(*(double *)option->target)
                   ? NULL
                   : "a number";
    case CLI_DURATION:
        return duration_parse(text, DURATION_SECOND, option->target) ? NULL : DURATION_HELP;
    case CLI_REPEATED:
        break;
    }
    filterd_strings *list = option->target;
    if (list->count == FILTERD_MAX_STRINGS)
        return "fewer values";
    list->items[list->count++] = text;
    return NULL;
}

static int read_options(const cli_command *command, int argc, char **argv,
                        const option_table *table)
{
    for (int code; (code = getopt_long(argc, argv, table->letters, table->longs, NULL)) != -1;) {
        if (code == ':')
            return cli_wrong_call(command, "%s needs a value", argv[optind - 1]);
        size_t i = 0;
        while (i < table->count && table->longs[i].val != code)
            i++;
        if (i == table->count && optopt > 0 && optopt < FIRST_LONG_CODE)
            return cli_wrong_call(command, "unknown option -%c", optopt);
        if (i == table->count)
            return cli_wrong_call(command, "unknown option %s", argv[optind - 1]);
        const char *wanted = store(&table->items[i], optarg);
        if (wanted)
            return cli_wrong_call(command, "--%s takes %s, not '%s'", table->names[i], wanted,
                                  optarg);
    }
    return CLI_DONE;
}

cli_arguments cli_parse(const cli_command *command, int argc, char **argv,
                        const cli_option *options, filterd_recording_options *recording,
                        size_t least, size_t most)
{
    bool help = false;
    option_table table = {.letters = ":"};
    add_options(&table, options);
    add_options(&table, (cli_option[]){{"help,h", CLI_FLAG, &help, NULL, "show this text"}, {0}});
    table.own = table.count;
    if (recording)
        add_recording_options(&table, recording);

    if (read_options(command, argc, argv, &table) != CLI_DONE)
        exit(CLI_WRONG_CALL);
    if (help) {
        print_help(command, &table);
        exit(CLI_DONE);
    }
    cli_arguments rest = {(size_t)(argc - optind), argv + optind};
    filterd_error error;
    if (rest.count < least)
        exit(cli_wrong_call(command, "too few arguments"));
    if (rest.count > most)
        exit(cli_wrong_call(command, "unexpected argument '%s'", rest.items[most]));
    if (recording && !filterd_recording_options_check(recording, &error))
        exit(cli_wrong_call(command, "%s", error.message));
    return rest;
}

int cli_wrong_call(const cli_command *command, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "filterctl %s: ", command->name);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nUsage: filterctl %s [OPTIONS] %s\nSee 'filterctl %s --help'.\n",
            command->name, command->usage, command->name);
    return CLI_WRONG_CALL;
}

int cli_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("filterctl: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    return CLI_FAILED;
}

int cli_report(const filterd_error *error)
{
    return cli_fail("%s", error->message);
}
