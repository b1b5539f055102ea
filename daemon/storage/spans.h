/* The back end's `read_span`, out of the data directory. */
#pragma once

#include "daemon/storage/recorder.h"

/* The readings under way. */
typedef struct {
    server *host;
    recorder *journal;
    struct span_job *first;
    uv_timer_t timer; /* for those that wait */
    bool stopping;
} span_set;

void spans_init(span_set *all, server *host, recorder *journal);

void spans_begin(span_set *all, backend_span *span);

/* They all fail, now or once their workers return. */
void spans_end_all(span_set *all);
size_t spans_count(const span_set *all);
