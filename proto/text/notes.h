/* What is said about a recording: notes on what was decided, and the rows that were refused. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define NOTES_CAUSES 16 /* kinds of refusal that are told apart; the last takes all others */
#define NOTES_RANGES 8

/* The refusals whose messages differ only in quoted text and numbers. */
typedef struct {
    uint64_t hash;
    size_t count;
    int first_line;
    size_t range_count; /* of the lines that were not named one by one */
    struct {
        int first, last;
    } ranges[NOTES_RANGES];
    bool more_ranges;
} refusal_cause;

/* Starts as {log, name}. A NULL log makes it silent. */
typedef struct {
    FILE *log;
    const char *name; /* of the file */
    size_t refused, cause_count;
    refusal_cause causes[NOTES_CAUSES];
} notes;

/* A line of 0 means the whole file. */
void notes_add(const notes *out, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Counts a row. The first few of each cause are named at once, and the rest by notes_finish. */
void notes_refuse(notes *out, int line, const char *message);
void notes_finish(const notes *out);
