#include "daemon/base/config.h"

#include <stdio.h>

#include "core/base/arena.h"
#include "daemon/base/settings.h"
#include "proto/model/document.h"
#include "proto/text/file.h"

#define MAX_FILE (1 << 20)
#define MAX_ITEMS 256 /* keys in the file, and items in a list */

/* A scalar, or a list of them joined by commas. NULL on failure. */
static const char *read_value(document *doc, const yaml_node_t *node, const setting *which)
{
    filterd_texts items;
    filterd_text one;
    if (node->type != YAML_SEQUENCE_NODE || which->kind != SETTING_TEXT)
        return document_text(doc, node, which->key, &one) ? one.text : NULL;
    if (!document_texts(doc, node, which->key, MAX_ITEMS, &items))
        return NULL;
    const char *text = "";
    for (size_t i = 0; i < items.count; i++)
        text = arena_printf(doc->pool, "%s%s%s", text, i ? "," : "", items.items[i].text);
    return text;
}

/* Whether it is one of these words, without quotes. */
static bool is_bare(const yaml_node_t *node, const char *const *words)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           settings_is_one_of(document_scalar(node), words);
}

static bool read_pair(config *settings, document *doc, const char *path, const yaml_node_t *key,
                      const yaml_node_t *value)
{
    filterd_error *error = doc->error;
    const setting *which = settings_find(document_scalar(key), strlen(document_scalar(key)), error);
    if (!which)
        return filterd_fail(error, document_line(key), "%s", error->message);
    /* These are YAML's words for nothing, and would otherwise name a file or a host. */
    bool optional = (which->kind == SETTING_PATH || which->kind == SETTING_TEXT) && !which->initial;
    if (is_bare(value, (const char *[]){"", "~", "null", NULL}) ||
        (optional && is_bare(value, (const char *[]){"off", "no", "false", "none", NULL})))
        return true;
    if (optional && is_bare(value, (const char *[]){"on", "yes", "true", NULL}))
        return filterd_fail(error, document_line(value), "%s: found '%s', expected %s", which->key,
                            document_scalar(value), which->placeholder);
    const char *text = read_value(doc, value, which);
    if (!text || !*text)
        return text != NULL;
    const char *slash = strrchr(path, '/');
    if (which->kind == SETTING_PATH && !strchr("/~", text[0]) && slash)
        text = arena_printf(doc->pool, "%.*s/%s", (int)(slash - path), path, text);
    return settings_assign(settings, which, text, error) ||
           filterd_fail(error, document_line(value), "%s: %s", which->key, error->message);
}

static bool read_pairs(config *settings, document *doc, const char *path)
{
    const yaml_node_t *root = yaml_document_get_root_node(&doc->tree);
    if (document_is_empty(root))
        return true;
    if (!document_map(doc, root, "the file", MAX_ITEMS))
        return false;
    for (size_t i = 0; i < document_count(root); i++)
        if (!read_pair(settings, doc, path, document_key(doc, root, i),
                       document_value(doc, root, i)))
            return false;
    return true;
}

static bool is_all_comments(const char *text)
{
    for (text += strspn(text, " \t\r\n"); *text == '#'; text += strspn(text, " \t\r\n"))
        text += strcspn(text, "\r\n");
    return !*text;
}

static bool read_file(config *settings, const char *path, filterd_error *error)
{
    filterd_bytes text = {0};
    if (!filterd_file_read(path, MAX_FILE, &text, error))
        return false;
    document doc;
    bool read = is_all_comments((const char *)text.data);
    if (!read && document_open(&doc, text.data, text.size, settings->pool, error)) {
        read = read_pairs(settings, &doc, path);
        document_close(&doc);
    }
    if (!read)
        filterd_error_locate(error, path);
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
