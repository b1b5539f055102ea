/* Time zones: offsets, abbreviations, and the names of the system's tz database. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/base/arena.h"

typedef struct zone zone;

/* Z, UTC, +02:00, -0400 or GMT-5, in seconds east of UTC. A comment may follow an offset, as in
 * "+0200 CEST" or "+02:00[Europe/Berlin]". */
bool zone_offset(const char *text, int *seconds);

/* An abbreviation such as CEST, or a name such as Europe/Berlin that the database has. */
bool zone_is_name(const char *text);

/* An abbreviation that several countries use, such as CST or IST. */
bool zone_is_shared(const char *text);

/* An offset, any name that the database has, or an abbreviation that has a usual meaning. */
bool zone_is_known(const char *text);

/* NULL unless it is known. It lives as long as the pool. To read the database, this sets the
 * process's TZ for a moment. */
const zone *zone_load(arena *pool, const char *text);

/* The name as it was given, with the offset that an abbreviation was taken for. */
const char *zone_describe(const zone *place);

/* The times, in nanoseconds of UTC and rising, at which the zone's clocks show `local`. Returns how
 * many: 0 in the hour that summer time skips, 2 in the hour that repeats, and otherwise 1. */
size_t zone_to_utc(const zone *place, int64_t local, int64_t utc[2]);
