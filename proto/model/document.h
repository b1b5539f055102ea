/* A YAML document, and typed reads of its nodes. Every error has the node's line, says what was
 * found there and what would be right. `what` names the place, as in "gate.sigmas". */
#pragma once

#include <yaml.h>

#include "core/base/arena.h"
#include "core/base/error.h"
#include "core/model/spec.h"

typedef struct {
    yaml_document_t tree;
    arena *pool; /* takes all text that is read */
    filterd_error *error;
} document;

/* Refuses deep nesting and a second document. On success the caller closes it. */
bool document_open(document *doc, const void *text, size_t size, arena *pool, filterd_error *error);
void document_close(document *doc);

/* A list's items, or a map's pairs. */
size_t document_count(const yaml_node_t *node);
const yaml_node_t *document_item(document *doc, const yaml_node_t *list, size_t i);
const yaml_node_t *document_key(document *doc, const yaml_node_t *map, size_t i);
const yaml_node_t *document_value(document *doc, const yaml_node_t *map, size_t i);

/* In a checked map; NULL if the key is not there. */
const yaml_node_t *document_find(document *doc, const yaml_node_t *map, const char *key);

int document_line(const yaml_node_t *node);
const char *document_scalar(const yaml_node_t *node); /* "" for a list or a map */
bool document_is_empty(const yaml_node_t *node);      /* nothing follows its key */

/* Always false. */
bool document_expected(document *doc, const yaml_node_t *node, const char *what, const char *right);

/* Checks for a map of at most `most` distinct keys; an empty value is an empty map. */
bool document_map(document *doc, const yaml_node_t *node, const char *what, size_t most);

/* The same with keys from a list, "a, b, c", whose values it gives in that order, or NULL. */
bool document_members(document *doc, const yaml_node_t *node, const char *what, const char *keys,
                      const yaml_node_t **values);

/* These succeed and change nothing if the node is NULL. */
bool document_text(document *doc, const yaml_node_t *node, const char *what, filterd_text *out);
bool document_texts(document *doc, const yaml_node_t *node, const char *what, size_t most,
                    filterd_texts *out); /* a list, or a single one */
bool document_number(document *doc, const yaml_node_t *node, const char *what, double *out);
bool document_whole(document *doc, const yaml_node_t *node, const char *what, int64_t least,
                    int64_t most, int64_t *out);
bool document_flag(document *doc, const yaml_node_t *node, const char *what, bool *out);
bool document_duration(document *doc, const yaml_node_t *node, const char *what, int64_t unit,
                       int64_t *out);
