#include "core/base/duration.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"

static const struct {
    const char *name;
    int64_t nanoseconds;
} units[] = {
    {"ns", 1},
    {"us", 1000},
    {"ms", 1000000},
    {"s", DURATION_SECOND},
    {"min", 60 * DURATION_SECOND},
    {"h", 3600 * DURATION_SECOND},
    {"d", 86400 * DURATION_SECOND},
};

bool duration_parse(const char *text, int64_t bare_unit, int64_t *nanoseconds)
{
    char *end;
    long double count = strtold(text, &end);
    bool has_number = end != text;
    end += strspn(end, " ");

    int64_t unit = has_number && !*end ? bare_unit : 0;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcasecmp(end, units[i].name) == 0)
            unit = units[i].nanoseconds;
    long double total = (has_number ? count : 1) * (long double)unit;
    if (!unit || !(total >= 0 && total < 0x1p63L - 1))
        return false;
    *nanoseconds = llroundl(total);
    return true;
}

const char *duration_format(int64_t nanoseconds, char text[DURATION_SIZE])
{
    size_t i = COUNT_OF(units) - 1;
    while (nanoseconds % units[i].nanoseconds)
        i--;
    snprintf(text, DURATION_SIZE, "%" PRId64 "%s", nanoseconds / units[i].nanoseconds,
             units[i].name);
    return text;
}
