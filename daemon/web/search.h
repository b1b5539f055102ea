/* Which streams the dashboard's list shows: its search and its filters. */
#pragma once

#include "daemon/hub/condition.h"
#include "daemon/web/http.h"

typedef struct {
    char *text, *model, *alarm; /* each may be NULL */
    enum {
        SEARCH_PART,
        SEARCH_PATTERN,
        SEARCH_WILDCARDS
    } form; /* of the text */
    condition worst, best;
} stream_search;

/* From the arguments search, model, alarm and health. If it fails it replies, and owns nothing. */
bool search_read(http_request *request, stream_search *out);
void search_free(stream_search *self);

bool search_matches(const stream_search *self, const hub_stream *stream, int64_t now);
