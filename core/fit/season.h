/* Finds cycles in what a model without any has left unexplained, at even or uneven times. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SEASON_MAX_FOUND 2
#define SEASON_MAX_HARMONIC 4

typedef struct {
    double period;      /* nanoseconds */
    const char *name;   /* "daily" and the like for a period of the calendar; else NULL */
    unsigned harmonics; /* bit k - 1: there is a cycle of period / k */
} season;

/* t rises, and the residuals have about unit variance, or are NaN. Returns how many it found, the
 * strongest first. */
size_t season_find(const int64_t *t, const double *residuals, size_t count,
                   season out[SEASON_MAX_FOUND]);
