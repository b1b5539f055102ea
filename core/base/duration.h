/* Lengths of time as users write them: 250ms, 1.5 h, 371d. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DURATION_SECOND INT64_C(1000000000)

/* For error messages. */
#define DURATION_HELP "a number with one of the units ns, us, ms, s, min, h or d"

/* Nanoseconds, rounded. A bare number counts bare_unit nanoseconds and a bare unit counts once.
 * False for any other text, a negative length, or one past 292 years. */
bool duration_parse(const char *text, int64_t bare_unit, int64_t *nanoseconds);

#define DURATION_SIZE 24

/* In the largest unit that divides it, such as 90s. Returns the text. */
const char *duration_format(int64_t nanoseconds, char text[DURATION_SIZE]);
