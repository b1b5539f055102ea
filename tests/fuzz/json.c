/* An MQTT message: a topic, a newline and a payload. The topic also serves as a filter. */
#include <stdlib.h>

#include "proto/json/tick.h"
#include "proto/mqtt/topic.h"
#include "tests/fuzz/fuzz.h"

/* Whatever a filter matches, exactly one of a set that has taken it does. */
static void check_topic(const char *text)
{
    const char *filters[] = {"a/+/c", "a/b/#", "+", topic_check_filter(text) ? "#" : text};
    const char *topics[] = {"a/b/c", "a/b", "a", "$SYS/b", strpbrk(text, "+#") ? "/" : text};
    filterd_bytes set = {0}, stream = {0};
    for (size_t i = 0; i < sizeof filters / sizeof *filters; i++)
        topic_set_add(&set, filters[i]);
    for (size_t i = 0; i < sizeof topics / sizeof *topics; i++) {
        size_t wanted = 0, copies = 0;
        for (size_t j = 0; j < sizeof filters / sizeof *filters; j++)
            wanted += topic_name_stream(filters[j], topics[i], "m", &stream);
        for (const char *at = NULL; (at = topic_set_next(&set, at));)
            copies += topic_name_stream(at, topics[i], "m", &stream);
        fuzz_require(copies <= 1 && (!wanted || copies));
    }
    filterd_bytes_free(&set);
    filterd_bytes_free(&stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static filterd_text fields[] = {{"c", 1}, {"n", 1}};
    static filterd_pair paths[] = {{{"n", 1}, {"a.0.b", 1}}};
    filterd_spec spec = {.fields = {2, fields, 1}, .defaults = {1, paths, 1}};
    spec.json.fields = spec.defaults;
    spec.json.time.text = size % 2 ? "t" : NULL;
    const uint8_t *end = size ? memchr(data, '\n', size) : NULL;
    if (!end)
        return 0;
    char *topic = strndup((const char *)data, (size_t)(end - data));
    check_topic(topic);
    free(topic);

    size -= (size_t)(++end - data);
    json_leaves leaves = {0};
    json_tick tick;
    filterd_error error;
    json_tick_of_bare((const char *)end, size, &spec, &tick, &error);
    if (json_leaves_parse(&leaves, end, size, &error)) {
        for (size_t i = 0; i < leaves.count; i++)
            fuzz_require(json_leaves_find(&leaves, json_leaf_name(&leaves, i)));
        json_tick_of_payload(&leaves, &spec, &tick, &error);
        json_tick_of_line(&leaves, &spec, &tick, &error);
    }
    json_leaves_free(&leaves);
    return 0;
}
