#include "core/path/lag.h"

#include <stdlib.h>

/* Thinning keeps both ends, so a smaller limit could not be met. */
enum {
    MIN_POINTS = 16
};

void lag_free(lag_line *line)
{
    free(line->points);
    *line = (lag_line){0};
}

void lag_clear(lag_line *line)
{
    line->first = line->end = 0;
    line->thinned_until = 0;
}

static bool grow_to(lag_line *line, size_t capacity)
{
    if (capacity <= line->capacity)
        return true;
    lag_point *points = reallocarray(line->points, capacity, sizeof *points);
    if (!points)
        return false;
    line->points = points;
    line->capacity = capacity;
    return true;
}

bool lag_reserve(lag_line *line)
{
    if (line->end < line->capacity)
        return true;
    size_t count = line->end - line->first;
    if (line->first <= count / 2)
        return grow_to(line, line->capacity + line->capacity / 2 + MIN_POINTS);
    memmove(line->points, line->points + line->first, count * sizeof *line->points);
    line->first = 0;
    line->end = count;
    return true;
}

static void thin(lag_line *line, int64_t spacing)
{
    lag_point *points = line->points;
    size_t kept = line->first + 1;
    for (size_t i = kept; i < line->end; i++)
        if (i + 1 == line->end || points[i].t - points[kept - 1].t > spacing)
            points[kept++] = points[i];
    line->end = kept;
    line->thinned_until = points[kept - 1].t;
}

void lag_push(lag_line *line, int64_t t, double y, int64_t by, size_t limit)
{
    limit = limit < MIN_POINTS ? MIN_POINTS : limit;
    if (line->end - line->first >= limit)
        thin(line, by / (int64_t)(limit / 2));
    line->points[line->end++] = (lag_point){t, y};
}

double lag_read(lag_line *line, int64_t t, bool *thinned)
{
    while (line->first + 1 < line->end && line->points[line->first + 1].t <= t)
        line->first++;
    *thinned |= line->thinned_until > 0 && t < line->thinned_until;
    const lag_point *before = line->points + line->first, *after = before + 1;
    if (t <= before->t || line->first + 1 == line->end)
        return before->y;
    double share = (double)(t - before->t) / (double)(after->t - before->t);
    return before->y + share * (after->y - before->y);
}

static bool assign(lag_line *line, const void *points, size_t count, int64_t thinned_until)
{
    if (!grow_to(line, count))
        return false;
    if (count)
        memcpy(line->points, points, count * sizeof *line->points);
    line->first = 0;
    line->end = count;
    line->thinned_until = thinned_until;
    return true;
}

bool lag_copy(lag_line *to, const lag_line *from)
{
    size_t count = from->end - from->first;
    return assign(to, count ? from->points + from->first : NULL, count, from->thinned_until);
}

void lag_save(const lag_line *line, filterd_bytes *out)
{
    size_t count = line->end - line->first;
    filterd_bytes_u64(out, count);
    filterd_bytes_u64(out, (uint64_t)line->thinned_until);
    if (count)
        filterd_bytes_append(out, line->points + line->first, count * sizeof *line->points);
}

bool lag_load(lag_line *line, bytes_reader *in, int64_t now)
{
    uint64_t count = bytes_read_u64(in);
    int64_t thinned_until = (int64_t)bytes_read_u64(in);
    if (in->failed || count > in->size / sizeof(lag_point) ||
        !assign(line, bytes_take(in, count * sizeof(lag_point)), count, thinned_until))
        return false;
    for (size_t i = 0; i < count; i++)
        if (line->points[i].t < (i ? line->points[i - 1].t : 0) || line->points[i].t > now)
            return false;
    return true;
}
