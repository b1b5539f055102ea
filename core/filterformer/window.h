/* Window mode: the last T of an endless stream, and what snapshots of it lose. States are stored.
 */
#pragma once

#include "core/filterformer/encoder.h"

#define HALF (FF_SCALES / 2) /* sums that need no fine scales take every other one */
#define COARSER 3            /* a grid's spacing over that of the one before */

/* A signal's inputs. The mean is linear in the first, for given coefficients. */
typedef struct {
    float moves[FF_SCALES];  /* fading sums of dy */
    float recent[FF_RECENT]; /* dy, newest first */
} linear_inputs;

typedef struct {
    float recent[FF_RECENT];
    float square[HALF], rate[HALF]; /* fading means of dy^2 and dy^2 / dt */
    float count[HALF];              /* fading sums of 1 */
    float present, silence;
} other_inputs;

/* A feature weighs the next increment and gap, as a coefficient that reads it does. */
typedef struct {
    float now, before;
    float moves[HALF], time[HALF]; /* fading sums of before dy and of before dt */
} feature_inputs;

#define FLOATS(type) (sizeof(type) / sizeof(float))

/* A state is this, a signal_state for each signal, a feature_inputs for each context, and then
 * each signal's grids. */
typedef struct {
    double age;             /* since the engine joined the stream */
    double phase[FF_GRIDS]; /* since each grid's newest point, in its spacings */
    float gaps[FF_RECENT];
    uint32_t started, joined;
} window_state;

typedef struct {
    double value;    /* the latest, if known */
    double silence;  /* since then, in usual gaps */
    double position; /* the sum of dy */
    linear_inputs linear;
    float square[HALF], rate[HALF], count[HALF];
    float readings[FF_SCALES]; /* fading sums of 1, for a sampled signal */
    uint32_t known, unused;
} signal_state;

/* A grid serves `lags` lags, from the first multiple of its spacing that the finer one lacks. */
static inline size_t grid_points(size_t lags)
{
    return lags + lags / 2 + 1;
}

static inline size_t next_first_lag(size_t first, size_t lags)
{
    return (first + lags - 1) / COARSER + 1;
}

CPU_DECLARE(ff_step, ff_window_step);
