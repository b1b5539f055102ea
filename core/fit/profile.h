/* The average shape of a season, for one with more harmonics than a model has room for as states:
 *
 *     profile(t) = sum of size cos(2 pi k t / period - phase),  with t counted from 1970 */
#pragma once

#include "core/fit/season.h"
#include "core/fit/series.h"

#define PROFILE_MAX_TERMS 60 /* fit in one formula */

typedef struct {
    season season; /* its period and name */
    size_t count;
    struct profile_term {
        unsigned k;
        double size, phase; /* rounded for print */
    } terms[PROFILE_MAX_TERMS];
} profile;

/* Sets the terms to the strongest harmonics that stand out from the noise. The readings are one
 * column of finite values, at times that never fall. */
void profile_fit(profile *shape, const filterd_series *readings);

/* out[i] = reading i less the profile. */
void profile_subtract(const profile *shape, const filterd_series *readings, double *out);
