/* Measures anything that gives one message out for each message in: the daemon, or a peer. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "core/base/error.h"

typedef struct {
    void *context;
    /* Puts the next `count` messages on the wire. */
    bool (*send)(void *context, size_t count, filterd_error *error);
    /* Adds to *count those that came out, waiting up to `timeout` seconds for the first. */
    bool (*receive)(void *context, double timeout, uint64_t *count, filterd_error *error);
    /* The server's CPU time so far, in seconds. */
    bool (*cpu_time)(void *context, double *seconds, filterd_error *error);
} load_target;

/* Phases that last 0 seconds are left out. */
typedef struct {
    uint64_t warm_up; /* messages before anything is measured */
    double flat_out;  /* seconds */
    double single;    /* seconds with one message in flight */
    double paced;     /* seconds at `rate` */
    double rate;      /* messages a second; 0: half of what flat out reached */
} load_plan;

typedef struct {
    double p50, p99; /* microseconds */
} load_latency;

typedef struct {
    uint64_t messages;
    double per_second, per_cpu_second;
    load_latency single, paced;
    double rate;
} load_report;

bool load_run(const load_target *target, const load_plan *plan, load_report *report,
              filterd_error *error);

/* One line. Phases that were left out give zeros. */
void load_print_json(const load_report *report, FILE *out);
