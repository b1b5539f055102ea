#include "clients/filterctl/files/hint.h"

#include <ctype.h>
#include <string.h>

void hint_word(const char *word)
{
    bool plain = *word, controls = false;
    for (const char *c = word; *c; c++) {
        plain &= isalnum((unsigned char)*c) || strchr("_-./,=:+@", *c);
        controls |= iscntrl((unsigned char)*c) != 0;
    }
    fputs(plain ? " " : controls ? " $'" : " '", stdout);
    for (const char *c = word; *c; c++)
        if (controls && (iscntrl((unsigned char)*c) || *c == '\'' || *c == '\\'))
            printf("\\x%02x", (unsigned char)*c);
        else if (*c == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*c);
    fputs(plain ? "" : "'", stdout);
}

static void hint_flag(const char *flag, const char *value)
{
    if (value) {
        hint_word(flag);
        hint_word(value);
    }
}

void hint_command(const char *command, const char *model, const char *file,
                  const filterd_recording_options *options)
{
    printf("  filterctl %s", command);
    hint_word(model);
    hint_word(file);
    hint_flag("--time", options->time);
    hint_flag("--key", options->key);
    hint_flag("--columns", options->columns);
    hint_flag("--time-format", options->time_format);
    hint_flag("--time-unit", options->time_unit);
    hint_flag("--zone", options->zone);
    printf("%s%s", options->one_series ? " --one-series" : "", options->spread ? " --spread" : "");
    hint_flag("--delimiter", options->delimiter);
    hint_flag("--decimal", options->decimal);
    for (size_t i = 0; i < options->map.count; i++)
        hint_flag("--map", options->map.items[i]);
    for (size_t i = 0; i < options->missing.count; i++)
        hint_flag("--missing", options->missing.items[i]);
}
