#include <dirent.h>
#include <limits.h>
#include <stdlib.h>

#include "clients/filterctl/cli.h"
#include "proto/model/load.h"

static void print_names(const char *title, const filterd_texts *names)
{
    for (size_t i = 0; i < names->count; i++)
        printf("%s%s", i ? ", " : title, names->items[i].text);
}

static void describe(const char *path, const filterd_model_info *info)
{
    printf("%s: ok, model %s", path, info->hash);
    print_names("\n  fields    ", &info->spec->fields);
    for (size_t i = 0; i < info->channels; i++)
        printf("%s%s", i ? ", " : "\n  channels  ", info->channel_names[i]);
    print_names("\n  state     ", &info->spec->state);
    printf("\n  engines   ");
    size_t engines = 0;
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        if (info->layout.engine[kind].states)
            printf("%s%s", engines++ ? ", " : "", filterd_engine_name(kind));
    printf("%s\n", engines ? "" : "none until one is trained");
    if (info->has_reference)
        printf("  filter    %s\n", info->exact         ? "exact"
                                   : info->nonlinear   ? "approximate: it is non-linear"
                                   : info->heavy_tails ? "approximate: it has heavy tails"
                                                       : "approximate: it has angles");
    if (info->spec->own_params.rows)
        printf("  streams   %zu with their own parameters\n", info->spec->own_params.rows);
    if (info->warning)
        printf("  warning   %s\n", info->warning);
}

static bool check_model(const char *path)
{
    filterd_error error;
    filterd_model *model = filterd_model_load(path, &error);
    if (!model) {
        fflush(stdout);
        cli_report(&error);
        return false;
    }
    describe(path, filterd_model_describe(model));
    filterd_model_release(model);
    return true;
}

static int is_model(const struct dirent *entry)
{
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && dot && !strcmp(dot, filterd_part_suffix(FILTERD_PART_YAML));
}

static bool check_path(const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, is_model, alphasort);
    if (count < 0)
        return check_model(path);
    bool ok = count > 0;
    if (!ok)
        cli_fail("%s: there is no NAME.yaml in this directory", path);
    for (int i = 0; i < count; i++) {
        char inner[PATH_MAX + NAME_MAX];
        snprintf(inner, sizeof inner, "%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/",
                 entries[i]->d_name);
        ok &= check_model(inner);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

static int check_main(const cli_command *self, int argc, char **argv)
{
    cli_arguments paths = cli_parse(self, argc, argv, NULL, NULL, 1, SIZE_MAX);
    bool ok = true;
    for (size_t i = 0; i < paths.count; i++)
        ok &= check_path(paths.items[i]);
    return ok ? CLI_DONE : CLI_FAILED;
}

const cli_command check_command = {
    "check",
    "MODEL.yaml|DIR...",
    "Check models as the daemon would load them",
    "Reads each model with its weights and per-stream parameters, and prints what it holds\n"
    "or the line at fault.\n",
    check_main,
};
