/* Sizes a state's 95% intervals from errors that may be strongly correlated in time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CALIBRATION_95 1.959963984540054 /* deviations */

/* An error, in the deviations that the network stated. Those of one recording are adjacent and in
 * order. */
typedef struct {
    double z;
    uint32_t recording, part;
} calibration_error;

/* How many independent errors would tell as much about their variance: count^2 over the sum of all
 * pairs' squared correlations (Satterthwaite). An offset that lasts a recording counts once. */
double calibration_independent(const calibration_error *errors, size_t count);

/* By which the deviations must be multiplied for the intervals to hold 95% of new errors. */
double calibration_factor(const calibration_error *errors, size_t count);
