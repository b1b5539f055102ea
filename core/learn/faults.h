/* Scores a model's alarms against the ticks that a recording marks as faulty. A fault is a run of
 * such ticks in one stream, and an alarm's episode is a run of ticks with it on. */
#pragma once

#include "core/learn/scoreboard.h"

typedef struct {
    size_t hits, misses; /* faults during which the alarm was on, and the others */
    size_t false_alarms; /* episodes that touch no fault */
    double delay; /* seconds from a fault's start to the alarm, on average; NaN without hits */
    double f1;    /* over ticks: the harmonic mean of precision and recall */
    double false_share; /* of the ticks without a fault, those with the alarm on */
} fault_score;

/* Counts the alarms whose bits are set as one, which is on while any of them is. */
fault_score score_faults(const scoreboard *board, uint64_t alarms);
