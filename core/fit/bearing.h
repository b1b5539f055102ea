/* Recognises a column of angles, in which 359 is next to 0. */
#pragma once

#include "core/fit/series.h"

/* The period of one column of finite readings, 360 or 2 pi; or 0 if they are no angles. They are if
 * they keep within one turn, and either pass smoothly from its end to its start or have a name such
 * as `heading`. */
double bearing_period(const filterd_series *readings, const char *name);

/* Adds whole turns to the readings, so that each is within half a turn of the one before. */
void bearing_unwrap(filterd_series *readings, double period);
