/* An index of patterns, which finds those that match a name without trying each. */
#pragma once

#include <stddef.h>

/* Embedded in whatever has a pattern. */
typedef struct pattern_entry {
    struct pattern_entry *prev, *next;
} pattern_entry;

/* A NULL pointer to one of these is an empty index. */
typedef struct pattern_node pattern_node;

/* The pattern has passed names_check_pattern. */
void patterns_add(pattern_node **index, const char *pattern, pattern_entry *entry);
void patterns_remove(pattern_node **index, const char *pattern, pattern_entry *entry);

/* Gives `visit` a list of entries, the oldest first, for each distinct pattern that matches. */
void patterns_match(const pattern_node *index, const char *name,
                    void (*visit)(void *context, pattern_entry *list), void *context);
