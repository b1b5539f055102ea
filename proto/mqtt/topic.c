#include "proto/mqtt/topic.h"

#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/rpc/names.h"

static size_t level_size(const char *level)
{
    return (size_t)(strchrnul(level, '/') - level);
}

/* NULL after the last. */
static const char *next_level(const char *level)
{
    const char *slash = strchr(level, '/');
    return slash ? slash + 1 : NULL;
}

static bool same_level(const char *a, const char *b)
{
    return level_size(a) == level_size(b) && !memcmp(a, b, level_size(a));
}

/* A wildcard does not match a first level such as $SYS. */
static bool are_apart(const char *a, const char *b)
{
    return (*a == '$') != (*b == '$');
}

const char *topic_check_filter(const char *filter)
{
    if (!*filter || strlen(filter) > TOPIC_MAX_FILTER || !names_printable(filter, strlen(filter)))
        return "a topic of 1 to 1024 bytes of printable UTF-8";
    if (same_level(filter, "$share"))
        return "no shared subscription, which would split a sensor's readings";
    for (const char *level = filter; level; level = next_level(level))
        if (strcspn(level, "+#") < level_size(level) &&
            (level_size(level) > 1 || (*level == '#' && level[1])))
            return "a topic in which + is a whole level, and # the whole last one";
    return NULL;
}

bool topic_name_stream(const char *filter, const char *topic, const char *model,
                       filterd_bytes *stream)
{
    if (are_apart(filter, topic))
        return false;
    stream->size = 0;
    filterd_bytes_append(stream, model, strlen(model));
    for (; filter && topic; topic = next_level(topic)) {
        if (*filter == '+' || *filter == '#')
            names_append_token(stream, topic, level_size(topic));
        else if (!same_level(filter, topic))
            return false;
        if (*filter != '#')
            filter = next_level(filter);
    }
    if (stream->size == strlen(model))
        names_append_token(stream, NAMES_DEFAULT_KEY, strlen(NAMES_DEFAULT_KEY));
    return !topic && (!filter || *filter == '#');
}

/* If a topic can match both filters, gives the narrowest that matches all that either does. It is
 * no longer than the two together. */
static bool cover(const char *a, const char *b, char *out)
{
    if (are_apart(a, b))
        return false;
    for (; a || b; a = next_level(a), b = next_level(b)) {
        if ((a && *a == '#') || (b && *b == '#')) {
            memcpy(out, "#", 2);
            return true;
        }
        if (!a || !b || (*a != '+' && *b != '+' && !same_level(a, b)))
            return false;
        out = same_level(a, b) ? mempcpy(out, a, level_size(a)) : mempcpy(out, "+", 1);
        *out++ = '/';
    }
    out[-1] = '\0';
    return true;
}

const char *topic_set_next(const filterd_bytes *set, const char *filter)
{
    const char *first = (const char *)set->data;
    size_t at = filter ? (size_t)(filter - first) + strlen(filter) + 1 : 0;
    return at < set->size ? first + at : NULL;
}

bool topic_set_has(const filterd_bytes *set, const char *filter)
{
    for (const char *at = NULL; (at = topic_set_next(set, at));)
        if (strcmp(at, filter) == 0)
            return true;
    return false;
}

void topic_set_add(filterd_bytes *set, const char *filter)
{
    char *wide = memory_strdup(filter);
    for (const char *at = NULL; (at = topic_set_next(set, at));) {
        size_t size = strlen(at) + 1, start = (size_t)(at - (const char *)set->data);
        char *wider = memory_new(strlen(wide) + size + 1, 1);
        if (!cover(wide, at, wider)) {
            free(wider);
            continue;
        }
        free(wide);
        wide = wider;
        set->size -= size;
        memmove(set->data + start, at + size, set->size - start);
        at = NULL; /* it may now overlap an earlier one */
    }
    filterd_bytes_append(set, wide, strlen(wide) + 1);
    free(wide);
}

void topic_append_stream(filterd_bytes *topic, const char *stream)
{
    for (; *stream; stream++) {
        if (*stream == '/' || *stream == '+' || *stream == '#')
            filterd_bytes_printf(topic, "%%%02X", *stream);
        else
            filterd_bytes_append(topic, *stream == '.' ? "/" : stream, 1);
    }
}
