#include "proto/text/timeline.h"

#include <math.h>
#include <time.h>

#include "core/base/duration.h"
#include "proto/text/timestamp.h"

#define HOUR (3600 * DURATION_SECOND)
#define DAY (24 * HOUR)

/* Of two readings of a time, whether the later is meant: the earlier would not move on, and the
 * later is nearer to where the last step leads. A row that is a little late so stays one. */
static bool means_later(const timeline *line, int64_t earlier, int64_t later)
{
    double expected = (double)line->last + (double)line->step;
    return line->started && earlier <= line->last &&
           fabs((double)later - expected) < fabs((double)earlier - expected);
}

/* Clocks go back an hour early on a Sunday, in the autumn of either hemisphere. */
static bool looks_like_clock_change(const timeline *line, int64_t t)
{
    if (t > line->last || t < 0 || t > INT64_MAX - HOUR || line->last - t > HOUR ||
        line->step > HOUR || !means_later(line, t, t + HOUR))
        return false;
    time_t second = t / DURATION_SECOND;
    struct tm at;
    gmtime_r(&second, &at);
    int month = at.tm_mon + 1;
    return at.tm_wday == 0 && at.tm_hour >= 1 && at.tm_hour <= 3 &&
           (month == 3 || month == 4 || (month >= 9 && month <= 11));
}

/* "02:50:00" out of a time. */
static const char *clock_of(int64_t t, char text[TIMESTAMP_SIZE])
{
    timestamp_format_iso(t, text);
    text[sizeof "2023-10-29T02:50:00" - 1] = 0;
    return strchr(text, 'T') + 1;
}

timeline_outcome timeline_place(timeline *line, written_time written, bool clock_only, int64_t *t,
                                filterd_error *error)
{
    char from[TIMESTAMP_SIZE], to[TIMESTAMP_SIZE];
    int64_t utc[2] = {written.t};
    size_t count = written.place ? zone_to_utc(written.place, written.t, utc) : 1;
    if (!count) {
        filterd_error_set(error, 0, "the clocks of %s skipped %s that day; is --zone right?",
                          zone_describe(written.place), clock_of(written.t, to));
        return TIMELINE_REFUSED;
    }
    *t = utc[count == 2 && means_later(line, utc[0], utc[1])];
    if (written.zoneless && looks_like_clock_change(line, *t)) {
        filterd_error_set(error, 0,
                          "the time goes from %s to %s, as in a clock change at the end of summer "
                          "time; give the zone, such as --zone Europe/Berlin, or --zone UTC",
                          clock_of(line->last, from), clock_of(*t, to));
        return TIMELINE_STOPPED;
    }

    bool next_day = false;
    if (clock_only && line->started) {
        *t += line->days;
        next_day = line->last - *t > DAY / 2 && line->days < INT64_MAX - 4 * DAY;
        line->days += next_day ? DAY : 0;
        /* One that is over 23 hours ahead is a late row from before midnight. */
        if (line->days && *t - line->last > DAY - HOUR) {
            *t -= DAY;
            return TIMELINE_PLACED;
        }
        *t += next_day ? DAY : 0;
    }
    bool repeated = line->started && *t == line->last;
    if (!line->started || *t < line->last || __builtin_sub_overflow(*t, line->last, &line->step))
        line->step = 0;
    line->started = true;
    line->last = *t;
    return next_day ? TIMELINE_NEXT_DAY : repeated ? TIMELINE_REPEATED : TIMELINE_PLACED;
}
