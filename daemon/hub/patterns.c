/* A tree with a level for each token. A name follows its own token, `*` and `>` at each level. */
#include "daemon/hub/patterns.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "core/streams/hash.h"

struct pattern_node {
    pattern_entry *entries; /* whose pattern ends here */
    pattern_node *children;
    UT_hash_handle hh;
    char token[];
};

static pattern_node *find(const pattern_node *level, const char *token, size_t size)
{
    pattern_node *node;
    HASH_FIND(hh, level, token, size, node);
    return node;
}

void patterns_add(pattern_node **index, const char *pattern, pattern_entry *entry)
{
    size_t size = strcspn(pattern, ".");
    pattern_node *node = find(*index, pattern, size);
    if (!node) {
        node = memory_new(1, sizeof *node + size);
        memcpy(node->token, pattern, size);
        HASH_ADD(hh, *index, token, size, node);
        if (!node->hh.tbl)
            abort(); /* as memory.h does */
    }
    if (pattern[size])
        patterns_add(&node->children, pattern + size + 1, entry);
    else
        DL_APPEND(node->entries, entry);
}

void patterns_remove(pattern_node **index, const char *pattern, pattern_entry *entry)
{
    size_t size = strcspn(pattern, ".");
    pattern_node *node = find(*index, pattern, size);
    if (!node)
        return;
    if (pattern[size])
        patterns_remove(&node->children, pattern + size + 1, entry);
    else
        DL_DELETE(node->entries, entry);
    if (!node->entries && !node->children) {
        HASH_DELETE(hh, *index, node);
        free(node);
    }
}

void patterns_match(const pattern_node *index, const char *name,
                    void (*visit)(void *context, pattern_entry *list), void *context)
{
    size_t size = strcspn(name, ".");
    const pattern_node *rest = find(index, ">", 1);
    if (rest)
        visit(context, rest->entries);
    const pattern_node *nodes[] = {find(index, name, size), find(index, "*", 1)};
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        if (nodes[i] && name[size])
            patterns_match(nodes[i]->children, name + size + 1, visit, context);
        else if (nodes[i] && nodes[i]->entries)
            visit(context, nodes[i]->entries);
    }
}
