/* Estimates as a table for a terminal: a line for each state, a column an engine. */
#pragma once

#include <jansson.h>

#include "clients/lib/client.h"

/* Starts as {0}. */
typedef struct {
    json_t *models;   /* the daemon's list, which names the states; the caller's to set and free */
    bool outdated;    /* an estimate came from a version that the list lacks */
    uint32_t engines; /* that have a column */
    int name_width, state_width;
    size_t lines; /* since the heading */
} estimate_table;

void terminal_print_estimate(estimate_table *table, const filterd_update *update);
void terminal_print_event(const char *json);

#define TERMINAL_TIME_SIZE 40

/* UTC, to the millisecond. Returns out. */
const char *terminal_time(int64_t t, char out[TERMINAL_TIME_SIZE]);
