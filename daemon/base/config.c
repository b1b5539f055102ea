#include "daemon/base/config.h"

#include <limits.h>
#include <stdio.h>
#include <yaml.h>

#include "core/base/arena.h"
#include "daemon/base/settings.h"
#include "proto/text/file.h"

#define MAX_FILE (1 << 20)

typedef struct {
    config *settings;
    const char *path;
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    int *lines;         /* per setting: where the file gave it */
    filterd_error *error;
} reader;

static int line_of(const reader *in)
{
    return (int)in->event.start_mark.line + 1;
}

static bool advance(reader *in)
{
    yaml_event_delete(&in->event);
    return yaml_parser_parse(&in->parser, &in->event) ||
           filterd_fail(in->error, (int)in->parser.problem_mark.line + 1, "not YAML: %s",
                        in->parser.problem);
}

static const char *scalar(const reader *in)
{
    return in->event.type == YAML_SCALAR_EVENT ? (const char *)in->event.data.scalar.value : NULL;
}

/* A scalar, or a list of them joined by commas. NULL on failure. */
static const char *read_value(reader *in, const setting *which)
{
    if (!advance(in))
        return NULL;
    const char *text = scalar(in);
    if (in->event.type == YAML_SEQUENCE_START_EVENT && which->kind == SETTING_TEXT) {
        for (text = ""; advance(in) && scalar(in) && strlen(text) < PATH_MAX;)
            text = arena_printf(in->settings->pool, "%s%s%s", text, *text ? "," : "", scalar(in));
        text = in->event.type == YAML_SEQUENCE_END_EVENT ? text : NULL;
    }
    if (!text)
        filterd_error_set(in->error, line_of(in), "%s takes one plain value", which->key);
    return text;
}

static bool read_pair(reader *in)
{
    int line = line_of(in);
    if (!scalar(in))
        return filterd_fail(in->error, line, "expected the name of a setting");
    const setting *which = settings_find(scalar(in), strlen(scalar(in)), in->error);
    if (!which)
        return filterd_fail(in->error, line, "%s", in->error->message);
    int *earlier = &in->lines[which - settings_table];
    if (*earlier)
        return filterd_fail(in->error, line, "%s is already set on line %d", which->key, *earlier);
    *earlier = line;

    const char *text = read_value(in, which), *slash = strrchr(in->path, '/');
    if (!text)
        return false;
    if (!*text || !strcmp(text, "~") || !strcmp(text, "null"))
        return true;
    if (which->kind == SETTING_PATH && text[0] != '/' && slash)
        text = arena_printf(in->settings->pool, "%.*s/%s", (int)(slash - in->path), in->path, text);
    return settings_assign(in->settings, which, text, in->error) ||
           filterd_fail(in->error, line, "%s: %s", which->key, in->error->message);
}

static bool read_documents(reader *in)
{
    while (advance(in)) {
        yaml_event_type_t type = in->event.type;
        if (type == YAML_STREAM_END_EVENT)
            return true;
        if (type == YAML_SEQUENCE_START_EVENT || (scalar(in) && *scalar(in)))
            return filterd_fail(in->error, line_of(in), "expected lines of `key: value`");
        while (type == YAML_MAPPING_START_EVENT) {
            if (!advance(in))
                return false;
            if (in->event.type == YAML_MAPPING_END_EVENT)
                break;
            if (!read_pair(in))
                return false;
        }
    }
    return false;
}

static bool read_file(config *settings, const char *path, filterd_error *error)
{
    filterd_bytes text = {0};
    if (!filterd_file_read(path, MAX_FILE, &text, error))
        return false;
    reader in = {.settings = settings,
                 .path = path,
                 .lines = arena_alloc(settings->pool, settings_count, sizeof(int)),
                 .error = error};
    if (!yaml_parser_initialize(&in.parser))
        abort(); /* as memory.h does */
    yaml_parser_set_input_string(&in.parser, text.data, text.size);
    bool read = read_documents(&in);
    if (!read)
        filterd_error_locate(error, path);
    yaml_event_delete(&in.event);
    yaml_parser_delete(&in.parser);
    filterd_bytes_free(&text);
    return read;
}

/* Collects each setting's flag in `given`, and --config in the place after the last. */
static bool read_flags(int argc, char **argv, const char **given, filterd_error *error)
{
    for (int i = 1; i < argc; i++) {
        if (strncmp(argv[i], "--", 2) != 0)
            return filterd_fail(error, 0, "unexpected '%s'; options begin with --", argv[i]);
        const char *name = argv[i] + 2;
        size_t size = strcspn(name, "=");
        bool file = size == strlen("config") && !strncmp(name, "config", size);
        const setting *which = file ? NULL : settings_find(name, size, error);
        if (!file && !which)
            return false;
        const char **value = &given[which ? (size_t)(which - settings_table) : settings_count];
        if (name[size])
            *value = name + size + 1;
        else if (which && which->kind == SETTING_SWITCH)
            *value = "true";
        else if (i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            *value = argv[++i];
        else
            return filterd_fail(error, 0, "--%s needs a value", name);
    }
    return true;
}

static bool check(const config *settings, filterd_error *error)
{
    if (!settings->models)
        return filterd_fail(error, 0, "--models DIR is needed: the directory of model files");
    if (!settings->tls_cert != !settings->tls_key)
        return filterd_fail(error, 0, "--tls-cert and --tls-key go together");
    return true;
}

static bool read_all(config *out, int argc, char **argv, filterd_error *error)
{
    const char **given = arena_alloc(out->pool, settings_count + 1, sizeof *given);
    for (size_t i = 0; i < settings_count; i++)
        if (settings_table[i].initial)
            settings_assign(out, &settings_table[i], settings_table[i].initial, error);
    if (!read_flags(argc, argv, given, error) ||
        (given[settings_count] && !read_file(out, given[settings_count], error)))
        return false;
    for (size_t i = 0; i < settings_count; i++)
        if (given[i] && !settings_assign(out, &settings_table[i], given[i], error))
            return filterd_fail(error, 0, "%s: %s", settings_table[i].key, error->message);
    return check(out, error);
}

config_result config_read(config *out, int argc, char **argv, filterd_error *error)
{
    *out = (config){.pool = arena_new()};
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            settings_print_help();
        else if (!strcmp(argv[i], "--version"))
            puts("filterd " FILTERD_VERSION);
        else
            continue;
        return CONFIG_DONE;
    }
    return read_all(out, argc, argv, error) ? CONFIG_RUN : CONFIG_WRONG;
}

void config_free(config *settings)
{
    arena_free(settings->pool);
}
