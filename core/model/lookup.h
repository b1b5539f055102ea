/* Finds names in a spec's lists, which are short. A name that is not there gives the list's count.
 */
#pragma once

#include <string.h>

#include "core/model/model.h"

static inline size_t texts_find(const filterd_texts *list, const char *text)
{
    size_t i = 0;
    while (i < list->count && strcmp(list->items[i].text, text) != 0)
        i++;
    return i;
}

static inline size_t pairs_find(const filterd_pairs *list, const char *name)
{
    size_t i = 0;
    while (i < list->count && strcmp(list->items[i].name.text, name) != 0)
        i++;
    return i;
}

static inline bool texts_have(const filterd_texts *list, const char *text)
{
    return texts_find(list, text) < list->count;
}

static inline bool pairs_have(const filterd_pairs *list, const char *name)
{
    return pairs_find(list, name) < list->count;
}

static inline const char *alarm_name(const filterd_model_info *info, size_t index)
{
    return info->spec->alarms.items[index].name.text;
}
