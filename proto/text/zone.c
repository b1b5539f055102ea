#include "proto/text/zone.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/base/duration.h"
#include "core/base/memory.h"

#define DAY 86400
#define FIRST_SECOND INT64_C(-3800000000) /* 1849, before any country had a zone */
#define LAST_SECOND INT64_C(9300000000)   /* 2264 */
#define SCAN_STEP (4 * DAY)               /* no zone has kept an offset for less than six days */
#define MAX_SPANS 1024                    /* two a year */

/* A stretch of time with one offset. */
typedef struct {
    int64_t start; /* seconds of UTC */
    long offset;
} span;

struct zone {
    const char *description;
    size_t count;
    span spans[MAX_SPANS];
};

typedef struct {
    const char *name;
    const char *meaning; /* an offset or a database's name; NULL if none is the usual one */
    bool shared;
} abbreviation;

static const abbreviation abbreviations[] = {
    {"WET", "+0", false},   {"WEST", "+1", false},  {"BST", "+1", true},
    {"CET", "+1", false},   {"CEST", "+2", false},  {"CET/CEST", "Europe/Brussels", false},
    {"MEZ", "+1", false},   {"MESZ", "+2", false},  {"EET", "+2", false},
    {"EEST", "+3", false},  {"MSK", "+3", false},   {"IST", NULL, true},
    {"HKT", "+8", false},   {"SGT", "+8", false},   {"JST", "+9", false},
    {"KST", "+9", false},   {"AEST", "+10", false}, {"AEDT", "+11", false},
    {"NZST", "+12", false}, {"NZDT", "+13", false}, {"AST", NULL, true},
    {"EST", "-5", false},   {"EDT", "-4", false},   {"ET", "America/New_York", false},
    {"CST", "-6", true},    {"CDT", "-5", true},    {"CT", "America/Chicago", false},
    {"MST", "-7", false},   {"MDT", "-6", false},   {"MT", "America/Denver", false},
    {"PST", "-8", true},    {"PDT", "-7", false},   {"PT", "America/Los_Angeles", false},
    {"AKST", "-9", false},  {"AKDT", "-8", false},  {"HST", "-10", false},
};

static const abbreviation *find_abbreviation(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(abbreviations); i++)
        if (strcasecmp(text, abbreviations[i].name) == 0)
            return &abbreviations[i];
    return NULL;
}

bool zone_offset(const char *text, int *seconds)
{
    *seconds = 0;
    if (strcasecmp(text, "z") == 0)
        return true;
    if (strncasecmp(text, "utc", 3) == 0 || strncasecmp(text, "gmt", 3) == 0) {
        text += 3 + (text[3] == ' ');
        if (!*text)
            return true;
    }
    size_t digits = *text == '+' || *text == '-' ? strspn(text + 1, "0123456789") : 0;
    if (digits < 1 || digits > 4)
        return false;
    char *end;
    long hours = strtol(text + 1, &end, 10), minutes = 0;
    if (digits > 2) {
        minutes = hours % 100;
        hours /= 100;
    } else if (*end == ':' && strspn(end + 1, "0123456789") == 2) {
        minutes = strtol(end + 1, &end, 10);
    }
    *seconds = (int)(hours * 3600 + minutes * 60) * (*text == '-' ? -1 : 1);
    return hours < 24 && minutes < 60 &&
           (!*end || *end == '[' || (*end == ' ' && (end[1] == '(' || isalpha((uint8_t)end[1]))));
}

/* The C library takes a name that it cannot find for UTC, so the file is looked for first. The name
 * may come from a recording, and must not lead out of the database. */
static bool in_database(const char *name)
{
    char path[PATH_MAX], magic[4];
    if (!isupper((unsigned char)*name) || strchr(name, '.'))
        return false;
    const char *folder = getenv("TZDIR");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/usr/share/zoneinfo", name);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = fread(magic, sizeof magic, 1, file) == 1 && memcmp(magic, "TZif", 4) == 0;
    fclose(file);
    return found;
}

bool zone_is_name(const char *text)
{
    return find_abbreviation(text) || (strchr(text, '/') && in_database(text));
}

bool zone_is_shared(const char *text)
{
    const abbreviation *known = find_abbreviation(text);
    return known && known->shared;
}

static long offset_at(time_t second)
{
    struct tm parts;
    return localtime_r(&second, &parts) ? parts.tm_gmtoff : 0;
}

static void set_tz(const char *value)
{
    if (value)
        setenv("TZ", value, 1);
    else
        unsetenv("TZ");
    tzset();
}

/* The C library knows one zone at a time, so all of this one's changes are copied out at once. */
static void read_spans(zone *place, arena *pool, const char *name)
{
    const char *own = getenv("TZ");
    own = own ? arena_strdup(pool, own) : NULL;
    set_tz(arena_printf(pool, ":%s", name));
    long offset = place->spans[0].offset = offset_at(FIRST_SECOND);
    for (int64_t end = FIRST_SECOND; end < LAST_SECOND && place->count < MAX_SPANS;
         end += SCAN_STEP) {
        if (offset_at(end) == offset)
            continue;
        for (int64_t start = end - SCAN_STEP; end - start > 1;) {
            int64_t middle = start + (end - start) / 2;
            *(offset_at(middle) == offset ? &start : &end) = middle;
        }
        offset = offset_at(end);
        place->spans[place->count++] = (span){end, offset};
    }
    set_tz(own);
}

bool zone_is_known(const char *text)
{
    const abbreviation *known = find_abbreviation(text);
    const char *meaning = known ? known->meaning : text;
    int offset;
    return meaning && (zone_offset(meaning, &offset) || in_database(meaning));
}

const zone *zone_load(arena *pool, const char *text)
{
    if (!zone_is_known(text))
        return NULL;
    const abbreviation *known = find_abbreviation(text);
    const char *meaning = known ? known->meaning : text;
    int offset;
    bool fixed = zone_offset(meaning, &offset);
    zone *place = arena_alloc(pool, 1, sizeof *place);
    place->description = known ? arena_printf(pool, "%s (%s%s)", text, fixed ? "UTC" : "", meaning)
                               : arena_strdup(pool, text);
    place->count = 1;
    place->spans[0] = (span){INT64_MIN, fixed ? offset : 0};
    if (!fixed)
        read_spans(place, pool, meaning);
    return place;
}

const char *zone_describe(const zone *place)
{
    return place->description;
}

size_t zone_to_utc(const zone *place, int64_t local, int64_t utc[2])
{
    int64_t second = local / DURATION_SECOND - (local % DURATION_SECOND < 0);
    /* No offset reaches a day, so only the span in force a day earlier and the next can hold it. */
    size_t first = 0, count = 0;
    for (size_t end = place->count; end - first > 1;) {
        size_t middle = (first + end) / 2;
        *(place->spans[middle].start <= second - DAY ? &first : &end) = middle;
    }
    for (size_t i = first; i < place->count && i < first + 2; i++) {
        const span *each = &place->spans[i];
        int64_t candidate = second - each->offset;
        if (candidate >= each->start && (i + 1 == place->count || candidate < each[1].start))
            count += !__builtin_sub_overflow(local, each->offset * DURATION_SECOND, &utc[count]);
    }
    return count;
}
