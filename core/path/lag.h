/* A channel's piecewise-linear path, kept just far enough back to read it at a fixed lag.
 * Times are nanoseconds on the stream's own clock. */
#pragma once

#include "core/base/bytes.h"

typedef struct {
    int64_t t;
    double y;
} lag_point;

/* Starts as {0}. */
typedef struct {
    lag_point *points; /* [first, end) are in use */
    size_t first, end, capacity;
    int64_t thinned_until; /* the path before this has lost points; 0 if none has */
} lag_line;

void lag_free(lag_line *line);
void lag_clear(lag_line *line);

/* Makes room for one lag_push. False if memory runs out. */
bool lag_reserve(lag_line *line);

/* Adds a reading. At `limit` points, the last `by` of time is thinned evenly to about half. */
void lag_push(lag_line *line, int64_t t, double y, int64_t by, size_t limit);

/* The path at t, constant outside its points; there must be one. Forgets what lies before. */
double lag_read(lag_line *line, int64_t t, bool *thinned);

bool lag_copy(lag_line *to, const lag_line *from);
void lag_save(const lag_line *line, filterd_bytes *out);
bool lag_load(lag_line *line, bytes_reader *in, int64_t now);
