#include "proto/model/document.h"

#include <inttypes.h>
#include <math.h>

#include "core/base/duration.h"
#include "proto/model/typos.h"
#include "proto/text/cell.h"
#include "proto/text/number.h"

#define MAX_DEPTH 16     /* a model needs four levels */
#define MAX_ANCHORS 1000 /* libyaml compares each with all before it */

static int line_at(const char *text, size_t offset)
{
    int line = 1;
    for (size_t i = 0; i < offset; i++)
        line += text[i] == '\n';
    return line;
}

static bool syntax_error(const yaml_parser_t *parser, const char *text, size_t size,
                         filterd_error *error)
{
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR)
        return filterd_fail(error, line_at(text, parser->problem_offset),
                            "%s; save the file as plain text in UTF-8", problem);
    int line = (int)parser->problem_mark.line + 1;
    /* The parser stumbles some lines after a key that it took for plain text. */
    if (typos_blame_character(text, size, 1, line, error) ||
        typos_blame_syntax(text, size, 1, line, error))
        return false;
    if (!parser->context)
        return filterd_fail(error, line,
                            "not YAML: %s. Indent the line like those beside it. A formula with ': "
                            "' in it needs quotes",
                            problem);
    return filterd_fail(error, line,
                        "not YAML: %s %s from line %zu. Indent with spaces, close every bracket, "
                        "and quote a formula that holds ',', '?' or ':'",
                        problem, parser->context, parser->context_mark.line + 1);
}

static bool has_anchor(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
}

static bool check_events(yaml_parser_t *parser, const char *text, size_t size, filterd_error *error)
{
    int depth = 0, documents = 0, anchors = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return syntax_error(parser, text, size, error);
        int line = (int)event.start_mark.line + 1;
        type = event.type;
        anchors += has_anchor(&event);
        yaml_event_delete(&event);
        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
        documents += type == YAML_DOCUMENT_START_EVENT;
        if (depth > MAX_DEPTH)
            return filterd_fail(error, line, "nested more than %d levels deep", MAX_DEPTH);
        if (anchors > MAX_ANCHORS)
            return filterd_fail(error, line, "more than %d anchors", MAX_ANCHORS);
        if (documents > 1)
            return filterd_fail(error, line, "a second document starts; a file holds one");
    }
    return documents || filterd_fail(error, 1, "the file is empty");
}

bool document_open(document *doc, const void *text, size_t size, arena *pool, filterd_error *error)
{
    *doc = (document){.pool = pool, .error = error};
    bool ok = true;
    for (int pass = 0; ok && pass < 2; pass++) {
        yaml_parser_t parser;
        if (!yaml_parser_initialize(&parser))
            return filterd_fail(error, 0, "out of memory");
        yaml_parser_set_input_string(&parser, size ? text : "", size);
        ok = pass == 0 ? check_events(&parser, text, size, error)
                       : yaml_parser_load(&parser, &doc->tree) ||
                             syntax_error(&parser, text, size, error);
        yaml_parser_delete(&parser);
    }
    return ok;
}

void document_close(document *doc)
{
    yaml_document_delete(&doc->tree);
}

size_t document_count(const yaml_node_t *node)
{
    if (node->type == YAML_SEQUENCE_NODE)
        return (size_t)(node->data.sequence.items.top - node->data.sequence.items.start);
    if (node->type == YAML_MAPPING_NODE)
        return (size_t)(node->data.mapping.pairs.top - node->data.mapping.pairs.start);
    return 0;
}

const yaml_node_t *document_item(document *doc, const yaml_node_t *list, size_t i)
{
    return yaml_document_get_node(&doc->tree, list->data.sequence.items.start[i]);
}

const yaml_node_t *document_key(document *doc, const yaml_node_t *map, size_t i)
{
    return yaml_document_get_node(&doc->tree, map->data.mapping.pairs.start[i].key);
}

const yaml_node_t *document_value(document *doc, const yaml_node_t *map, size_t i)
{
    return yaml_document_get_node(&doc->tree, map->data.mapping.pairs.start[i].value);
}

const yaml_node_t *document_find(document *doc, const yaml_node_t *map, const char *key)
{
    for (size_t i = 0; map->type == YAML_MAPPING_NODE && i < document_count(map); i++)
        if (strcmp(document_scalar(document_key(doc, map, i)), key) == 0)
            return document_value(doc, map, i);
    return NULL;
}

int document_line(const yaml_node_t *node)
{
    return (int)node->start_mark.line + 1;
}

const char *document_scalar(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : "";
}

bool document_is_empty(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && !node->data.scalar.length;
}

bool document_expected(document *doc, const yaml_node_t *node, const char *what, const char *right)
{
    char shown[CELL_QUOTE_SIZE];
    size_t count = document_count(node);
    const char *found =
        node->type == YAML_SEQUENCE_NODE  ? arena_printf(doc->pool, "a list of %zu", count)
        : node->type == YAML_MAPPING_NODE ? arena_printf(doc->pool, "a map of %zu", count)
        : document_is_empty(node)
            ? "nothing"
            : arena_printf(doc->pool, "'%s'", cell_quote(document_scalar(node), shown));
    return filterd_fail(doc->error, document_line(node), "%s: found %s, expected %s", what, found,
                        right);
}

/* In [...] and {...}, YAML cuts max(a, b) in two at its comma. */
static bool check_uncut(document *doc, const yaml_node_t *node, const char *what)
{
    int open = 0;
    for (const char *c = document_scalar(node); *c; c++)
        open += (*c == '(') - (*c == ')');
    return open <= 0 ||
           document_expected(doc, node, what, "a closing ')'; a formula with a comma needs quotes");
}

bool document_map(document *doc, const yaml_node_t *node, const char *what, size_t most)
{
    if (node->type != YAML_MAPPING_NODE)
        return document_is_empty(node) ||
               document_expected(doc, node, what, "a map such as {name: value}");
    if (document_count(node) > most)
        return document_expected(doc, node, what, arena_printf(doc->pool, "at most %zu", most));
    for (size_t i = 0; i < document_count(node); i++) {
        const yaml_node_t *key = document_key(doc, node, i);
        char shown[CELL_QUOTE_SIZE];
        if (!*document_scalar(key))
            return document_expected(doc, key, what, "a name");
        if (!check_uncut(doc, document_value(doc, node, i), what))
            return false;
        for (size_t j = 0; j < i; j++) {
            const yaml_node_t *earlier = document_key(doc, node, j);
            if (strcmp(document_scalar(key), document_scalar(earlier)) == 0)
                return filterd_fail(doc->error, document_line(key),
                                    "%s: '%s' was already given on line %d; keep one", what,
                                    cell_quote(document_scalar(key), shown),
                                    document_line(earlier));
        }
    }
    return true;
}

bool document_members(document *doc, const yaml_node_t *node, const char *what, const char *keys,
                      const yaml_node_t **values)
{
    if (node->type != YAML_MAPPING_NODE && !document_is_empty(node))
        return document_expected(doc, node, what, arena_printf(doc->pool, "a map of %s", keys));
    if (!document_map(doc, node, what, FILTERD_MAX_PARAMS))
        return false;
    char *names = arena_strdup(doc->pool, keys), *rest;
    size_t count = 0;
    for (char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
        values[count++] = document_find(doc, node, name);

    const char *listed = arena_printf(doc->pool, " %s,", keys);
    for (size_t i = 0; i < document_count(node); i++) {
        const yaml_node_t *key = document_key(doc, node, i);
        const char *name = document_scalar(key);
        char shown[CELL_QUOTE_SIZE];
        if (strchr(name, ',') || !strstr(listed, arena_printf(doc->pool, " %s,", name)))
            return filterd_fail(doc->error, document_line(key),
                                "%s: unknown key '%s'; the keys are %s", what,
                                cell_quote(name, shown), keys);
    }
    return true;
}

bool document_text(document *doc, const yaml_node_t *node, const char *what, filterd_text *out)
{
    if (!node)
        return true;
    const char *text = document_scalar(node);
    if (!*text || strlen(text) != node->data.scalar.length)
        return document_expected(doc, node, what, "a single name, number or formula");
    if (node->data.scalar.length > FILTERD_MAX_FORMULA)
        return document_expected(doc, node, what,
                                 arena_printf(doc->pool, "at most %d bytes", FILTERD_MAX_FORMULA));
    /* YAML's own spelling of infinity. */
    *out = (filterd_text){strcasecmp(text, ".inf") == 0 ? "inf" : arena_strdup(doc->pool, text),
                          document_line(node)};
    return check_uncut(doc, node, what);
}

bool document_texts(document *doc, const yaml_node_t *node, const char *what, size_t most,
                    filterd_texts *out)
{
    if (!node)
        return true;
    bool list = node->type == YAML_SEQUENCE_NODE;
    size_t count = list ? document_count(node) : 1;
    if (!list && (!*document_scalar(node) || strchr(document_scalar(node), ',')))
        return document_expected(doc, node, what, "a list such as [a, b]");
    if (count > most)
        return document_expected(doc, node, what, arena_printf(doc->pool, "at most %zu", most));
    *out = (filterd_texts){count, arena_alloc(doc->pool, count, sizeof *out->items),
                           document_line(node)};
    for (size_t i = 0; i < count; i++)
        if (!document_text(doc, list ? document_item(doc, node, i) : node, what, &out->items[i]))
            return false;
    return true;
}

bool document_number(document *doc, const yaml_node_t *node, const char *what, double *out)
{
    if (!node)
        return true;
    const char *text = document_scalar(node);
    if (strcasecmp(text + (*text == '-'), ".inf") == 0)
        text = *text == '-' ? "-inf" : "inf";
    return (filterd_number_parse(text, out) && !isnan(*out)) ||
           document_expected(doc, node, what, "a number");
}

bool document_whole(document *doc, const yaml_node_t *node, const char *what, int64_t least,
                    int64_t most, int64_t *out)
{
    double value;
    if (!node)
        return true;
    if (!filterd_number_parse(document_scalar(node), &value) || value != floor(value) ||
        value < (double)least || value > (double)most)
        return document_expected(
            doc, node, what,
            arena_printf(doc->pool, "a whole number from %" PRId64 " to %" PRId64, least, most));
    *out = (int64_t)value;
    return true;
}

bool document_flag(document *doc, const yaml_node_t *node, const char *what, bool *out)
{
    if (!node)
        return true;
    const char *text = document_scalar(node);
    *out = strcasecmp(text, "true") == 0 || strcasecmp(text, "yes") == 0;
    return *out || strcasecmp(text, "false") == 0 || strcasecmp(text, "no") == 0 ||
           document_expected(doc, node, what, "true or false");
}

bool document_duration(document *doc, const yaml_node_t *node, const char *what, int64_t unit,
                       int64_t *out)
{
    return !node || duration_parse(document_scalar(node), unit, out) ||
           document_expected(doc, node, what, DURATION_HELP);
}
