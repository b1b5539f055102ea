/* MQTT's topics and topic filters, and how they map to the names of streams. */
#pragma once

#include "core/base/bytes.h"

#define TOPIC_MAX_FILTER 1024 /* bytes */

/* NULL for a filter that a model may subscribe to; else what would be right. */
const char *topic_check_filter(const char *filter);

/* If the topic matches, replaces `stream` with MODEL.KEY, where the key is what the wildcards
 * stood for. */
bool topic_name_stream(const char *filter, const char *topic, const char *model,
                       filterd_bytes *stream);

/* A set of filters of which no two match one topic, since a broker may send a copy of a message for
 * each that does. It is their texts, each terminated, and starts as {0}. Adding a filter that
 * overlaps others replaces them all with one that covers them. */
void topic_set_add(filterd_bytes *set, const char *filter);
bool topic_set_has(const filterd_bytes *set, const char *filter);

/* NULL gives the first, and follows the last. */
const char *topic_set_next(const filterd_bytes *set, const char *filter);

/* Appends a stream's name with a level for each token. */
void topic_append_stream(filterd_bytes *topic, const char *stream);
