#include "proto/text/timestamp.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/text/cell.h"
#include "proto/text/number.h"
#include "proto/text/zone.h"

#define DIGITS "0123456789"
#define CENTURY_PIVOT 69 /* as POSIX reads two-digit years: 69 is 1969, 68 is 2068 */
#define MAX_PATTERN 256
#define MAX_EXPONENT 400
#define DAY 86400

typedef struct {
    int year, month, day, hour, minute, second;
    long offset; /* seconds east of UTC */
    int64_t fraction;
} civil_time;

static bool to_nanoseconds(const civil_time *c, int64_t *t)
{
    struct tm date = {.tm_year = c->year - 1900, .tm_mon = c->month - 1, .tm_mday = c->day};
    int64_t seconds = timegm(&date);
    bool day_exists = date.tm_mon == c->month - 1 && date.tm_mday == c->day;
    bool end_of_day = c->hour == 24 && !c->minute && !c->second && !c->fraction;
    if (!day_exists || (c->hour > 23 && !end_of_day) || c->minute > 59 || c->second > 60)
        return false;
    seconds += c->hour * 3600 + c->minute * 60 + c->second - c->offset;
    return !__builtin_mul_overflow(seconds, DURATION_SECOND, t) &&
           !__builtin_add_overflow(*t, c->fraction, t);
}

/* The readers below advance *at over what they take. */

static bool take_digits(const char **at, size_t least, size_t most, int *value)
{
    size_t count = 0;
    for (*value = 0; count < most && isdigit((unsigned char)**at); count++)
        *value = 10 * *value + *(*at)++ - '0';
    return count >= least;
}

static bool take_one_of(const char **at, const char *characters)
{
    bool found = **at && strchr(characters, **at);
    *at += found;
    return found;
}

static bool take_word(const char **at, const char *word)
{
    bool found = strncasecmp(*at, word, strlen(word)) == 0;
    *at += found ? strlen(word) : 0;
    return found;
}

static void skip(const char **at, const char *characters)
{
    *at += strspn(*at, characters);
}

/* A name or its first three letters or more. Returns its place in the list from 1, or 0. */
static int take_name(const char **at, const char *const *names, size_t count)
{
    size_t length = 0;
    while (isalpha((unsigned char)(*at)[length]))
        length++;
    for (size_t i = 0; length >= 3 && i < count; i++)
        if (strncasecmp(*at, names[i], length) == 0) {
            *at += length;
            return (int)i + 1;
        }
    return 0;
}

static int take_month_name(const char **at)
{
    static const char *const names[] = {"january",   "february", "march",    "april",
                                        "may",       "june",     "july",     "august",
                                        "september", "october",  "november", "december"};
    return take_name(at, names, COUNT_OF(names));
}

static void skip_weekday(const char **at)
{
    static const char *const names[] = {"monday", "tuesday",  "wednesday", "thursday",
                                        "friday", "saturday", "sunday"};
    if (take_name(at, names, COUNT_OF(names)))
        skip(at, ", ");
}

static bool take_year(const char **at, int *year)
{
    size_t length = strspn(*at, DIGITS);
    take_digits(at, 0, 4, year);
    if (length == 2)
        *year += *year < CENTURY_PIVOT ? 2000 : 1900;
    return length == 2 || length == 4;
}

static int64_t take_fraction(const char **at)
{
    int64_t fraction = 0;
    for (int64_t place = DURATION_SECOND / 10; isdigit((unsigned char)**at); place /= 10)
        fraction += place * (*(*at)++ - '0');
    return fraction;
}

static bool take_year_first(const char **at, civil_time *c)
{
    take_digits(at, 4, 4, &c->year);
    char separator[] = {**at, 0};
    if (!take_one_of(at, "-/.") ||
        !((c->month = take_month_name(at)) || take_digits(at, 1, 2, &c->month)))
        return false;
    if (!**at) /* a month stands for its first day; but 2023.09 is a number */
        return *separator != '.';
    return take_one_of(at, separator) && take_digits(at, 1, 2, &c->day);
}

/* Returns TIMESTAMP_ bits, or 0. */
static unsigned take_date(const char **at, bool day_first, civil_time *c)
{
    size_t digits = strspn(*at, DIGITS);
    if (digits == 8 || digits == 12 || digits == 14)
        return take_digits(at, 4, 4, &c->year) && take_digits(at, 2, 2, &c->month) &&
               take_digits(at, 2, 2, &c->day);
    if (digits == 4)
        return take_year_first(at, c);
    if ((c->month = take_month_name(at))) {
        skip(at, " .-/");
        if (strspn(*at, DIGITS) != 4 &&
            !(take_digits(at, 1, 2, &c->day) && take_one_of(at, " ,-/")))
            return 0;
        skip(at, " ");
        return take_year(at, &c->year);
    }

    int first, second;
    if (!take_digits(at, 1, 2, &first))
        return 0;
    char separator[] = {**at, 0};
    take_one_of(at, "-/.");
    skip(at, " ");
    if ((c->month = take_month_name(at))) {
        c->day = first;
        skip(at, " .,-/");
        return take_year(at, &c->year);
    }
    if (*separator == ' ' || !take_digits(at, 1, 2, &second) || !take_one_of(at, separator) ||
        !take_year(at, &c->year))
        return 0;
    /* No country writes the month first with dots. */
    day_first |= *separator == '.' && second <= 12;
    c->day = day_first ? first : second;
    c->month = day_first ? second : first;
    return TIMESTAMP_DATE | (*separator == '.' && second <= 12 ? 0 : TIMESTAMP_NEEDS_ORDER);
}

static bool take_clock(const char **at, civil_time *c)
{
    size_t digits = strspn(*at, DIGITS);
    bool compact = digits == 4 || digits == 6;
    /* 09.00.00 needs all three parts, or it is a number. */
    const char *separator = (*at)[digits] == '.' && digits <= 2 ? "." : ":";
    if (!take_digits(at, 1, 2, &c->hour) || !(compact || take_one_of(at, separator)) ||
        !take_digits(at, 2, 2, &c->minute) || (*separator == '.' && **at != '.'))
        return false;
    if (digits == 6 || take_one_of(at, separator)) {
        if (!take_digits(at, 2, 2, &c->second))
            return false;
        if (take_one_of(at, ".,"))
            c->fraction = take_fraction(at);
    }
    skip(at, " ");
    bool afternoon = take_word(at, "pm") || take_word(at, "p.m.");
    if (!afternoon && (strncasecmp(*at, "ame", 3) == 0 /* America/... */ ||
                       !(take_word(at, "am") || take_word(at, "a.m."))))
        return true;
    bool valid = c->hour >= 1 && c->hour <= 12;
    c->hour = c->hour % 12 + (afternoon ? 12 : 0);
    return valid;
}

/* A date that was saved as a number, such as 19580329.0 or 1.9580329E7. */
static unsigned parse_saved_number(const char *text, civil_time *c)
{
    char plain[CELL_NUMBER_SIZE];
    if (!cell_plain_number(text, '.', plain) && !cell_plain_number(text, ',', plain))
        return 0;
    double value = strtod(plain, NULL);
    if (value < 1e7 || value >= 1e8 || value != floor(value))
        return 0;
    int digits = (int)value;
    *c = (civil_time){.year = digits / 10000, .month = digits / 100 % 100, .day = digits % 100};
    return TIMESTAMP_DATE;
}

static unsigned parse_civil(const char *text, bool day_first, civil_time *c, const char **name)
{
    unsigned found = 0;
    int offset;
    if (text[strspn(text, DIGITS)] != ':') {
        skip_weekday(&text);
        if (!(found = take_date(&text, day_first, c)))
            return 0;
        skip(&text, " ,Tt_:");
    }
    if (!*text)
        return found;
    if (!take_clock(&text, c))
        return 0;
    skip(&text, " ");
    if (*text && zone_offset(text, &offset)) {
        c->offset = offset;
        return found | TIMESTAMP_CLOCK | TIMESTAMP_OFFSET;
    }
    *name = text;
    return !*text || zone_is_name(text) ? found | TIMESTAMP_CLOCK : 0;
}

unsigned timestamp_parse_local(const char *text, bool day_first, int64_t *t, const char **name)
{
    civil_time c = {.year = 1970, .month = 1, .day = 1};
    *name = "";
    unsigned found = parse_civil(text, day_first, &c, name);
    if (!found && (found = parse_saved_number(text, &c)))
        *name = "";
    return found && to_nanoseconds(&c, t) ? found : 0;
}

unsigned timestamp_parse(const char *text, bool day_first, int64_t *t)
{
    const char *name;
    unsigned found = timestamp_parse_local(text, day_first, t, &name);
    return *name ? 0 : found & ~TIMESTAMP_OFFSET;
}

unsigned timestamp_kind(const char *text)
{
    int64_t t;
    const char *name;
    unsigned found = timestamp_parse_local(text, true, &t, &name);
    return found ? found : timestamp_parse_local(text, false, &t, &name);
}

bool timestamp_parse_pattern(const char *text, const char *pattern, int64_t *t)
{
    struct tm parts = {.tm_year = 70, .tm_mday = 1};
    char head[MAX_PATTERN];
    const char *split = strstr(pattern, "%f");
    snprintf(head, sizeof head, "%.*s", split ? (int)(split - pattern) : MAX_PATTERN - 1, pattern);
    if (!(text = strptime(text, head, &parts)))
        return false;
    int64_t fraction = split || take_one_of(&text, ".,") ? take_fraction(&text) : 0;
    if (split && !(text = strptime(text, split + 2, &parts)))
        return false;
    civil_time c = {parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday,   parts.tm_hour,
                    parts.tm_min,         parts.tm_sec,     parts.tm_gmtoff, fraction};
    return !*text && to_nanoseconds(&c, t);
}

bool timestamp_parse_count(const char *text, int64_t unit, int64_t *t)
{
    /* The count is total / unit * 10^exponent. Digits past 128 bits are far below a nanosecond. */
    const __int128 full = (__int128)1 << 120;
    __int128 total = 0;
    long exponent = 0;
    bool negative = take_one_of(&text, "-"), fractional = false, any = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !fractional); text++) {
        if (*text == '.') {
            fractional = true;
        } else if (total < full) {
            total = 10 * total + (__int128)unit * (*text - '0');
            exponent -= fractional;
            any = true;
        } else {
            exponent += !fractional;
        }
    }
    if (take_one_of(&text, "eE")) {
        char *end;
        long written = strtol(text, &end, 10);
        if (end == text || written < -MAX_EXPONENT || written > MAX_EXPONENT)
            return false;
        exponent += written;
        text = end;
    }
    for (; exponent > 0 && total < full; exponent--)
        total *= 10;
    for (; exponent < 0; exponent++)
        total = (total + (exponent == -1 ? 5 : 0)) / 10;
    if (!any || *text || total > INT64_MAX)
        return false;
    *t = negative ? -(int64_t)total : (int64_t)total;
    return true;
}

/* Writes that many digits and then a character, and returns the end. This is done for every row of
 * output, where printf and strftime would take longer than all the filtering. */
static char *put_digits(char *at, unsigned value, size_t digits, char after)
{
    for (size_t i = digits; i-- > 0; value /= 10)
        at[i] = (char)('0' + value % 10);
    at[digits] = after;
    return at + digits + 1;
}

/* After a point: the digits of a fraction, or else no point. Returns the end. */
static char *put_fraction(char *at, unsigned nanoseconds)
{
    if (!nanoseconds)
        return at - 1;
    size_t digits = 9;
    for (; nanoseconds % 10 == 0; digits--)
        nanoseconds /= 10;
    return put_digits(at, nanoseconds, digits, 0) - 1;
}

const char *timestamp_format_iso(int64_t t, char text[TIMESTAMP_SIZE])
{
    int64_t rest = t % DURATION_SECOND;
    time_t seconds = t / DURATION_SECOND - (rest < 0);
    unsigned of_day = (unsigned)((seconds % DAY + DAY) % DAY);
    /* Most rows are of the same day as the row before. */
    static _Thread_local struct tm date;
    static _Thread_local time_t midnight = 1;
    if (midnight != seconds - of_day) {
        midnight = seconds - of_day;
        gmtime_r(&midnight, &date);
    }
    char *at = put_digits(text, (unsigned)date.tm_year + 1900, 4, '-');
    at = put_digits(at, (unsigned)date.tm_mon + 1, 2, '-');
    at = put_digits(at, (unsigned)date.tm_mday, 2, 'T');
    at = put_digits(at, of_day / 3600, 2, ':');
    at = put_digits(at, of_day / 60 % 60, 2, ':');
    at = put_digits(at, of_day % 60, 2, '.');
    memcpy(put_fraction(at, (unsigned)(rest < 0 ? rest + DURATION_SECOND : rest)), "Z", sizeof "Z");
    return text;
}

const char *timestamp_format_seconds(int64_t t, char text[TIMESTAMP_SIZE])
{
    uint64_t size = t < 0 ? -(uint64_t)t : (uint64_t)t;
    text[0] = '-';
    char *at = text + (t < 0);
    at += number_format_whole(size / DURATION_SECOND, at);
    *at = '.';
    *put_fraction(at + 1, (unsigned)(size % DURATION_SECOND)) = 0;
    return text;
}
