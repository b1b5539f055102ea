/* Times as text, to and from nanoseconds since 1970, with no rounding through doubles. A time
 * without a zone is UTC. All fail outside the years 1678 to 2261. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TIMESTAMP_SIZE 40

/* What a text turned out to hold. These combine as bits. */
enum {
    TIMESTAMP_DATE = 1,
    TIMESTAMP_CLOCK = 2,
    TIMESTAMP_NEEDS_ORDER = 4, /* day and month are both numbers, ahead of the year */
    TIMESTAMP_OFFSET = 8,      /* Z, UTC or an offset, which has been applied */
};

/* A date, a time of day or both, in the usual spellings: 2023-09-05T16:00:01.5+02:00, 2023/9/5,
 * 2023-09, 20230905, 5.9.2023 4:00 PM, 5 Sep 2023, Tue, Sep 5, 2023. Returns 0 if it is none. */
unsigned timestamp_parse(const char *text, bool day_first, int64_t *t);

/* The same, but the time may end in a zone's name, such as CEST or Europe/Berlin. That is not
 * applied: *name points to it, or else to "". */
unsigned timestamp_parse_local(const char *text, bool day_first, int64_t *t, const char **name);

/* The bits that it gives in either order of day and month. */
unsigned timestamp_kind(const char *text);

/* By a strptime pattern, in which %f is a fraction of a second. */
bool timestamp_parse_pattern(const char *text, const char *pattern, int64_t *t);

/* A plain decimal number of units, each so many nanoseconds long; to the nearest nanosecond. */
bool timestamp_parse_count(const char *text, int64_t unit, int64_t *t);

/* 2023-09-05T16:00:01.5Z, and 1693929601.5. Both return the text. */
const char *timestamp_format_iso(int64_t t, char text[TIMESTAMP_SIZE]);
const char *timestamp_format_seconds(int64_t t, char text[TIMESTAMP_SIZE]);
