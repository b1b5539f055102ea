/* Window mode: the last T of an endless stream, and what snapshots of it lose. States are stored.
 *
 * D is a tick's gap over the usual one, 0 at the first. For each signal, dy is the change of its
 * value over its step; `present` is 1 if the tick has it, as it always has an input; `moved` is 1
 * if it also had a value before; and `wait` is the sum of D since it was last present. A fading sum
 * is F_i(u) <- F_i(u) exp(-2^(i+1) dt / T) + u, for i = 0..7.
 *
 * The path, the running sum of dy, is linear between ticks and kept on grids of spacing 3^g h. Each
 * gives a quarter of the lags, and h makes the last lag T. A snapshot is the path now, less the
 * path at that lag as interpolated on its grid. The distance to a reference path is the largest
 * Euclidean norm, over the lags, of the snapshots less that path.
 *
 * The inputs follow in order, each with the gain g that compresses it to sign(x) log(1 + g |x|), or
 * 0 for none. "Last eight" are newest first.
 *     each signal   F_0..F_7(dy); the last eight dy                                          0
 *     each signal   level / spread, times 0, 1 or max(0, 1 - t / T), by its ff_level         0
 *     once          min(t, T) / T                                                            0
 *                   the last eight D                                                         100
 *     each signal   the last eight dy                                                        3
 *                   (F_i(dy^2) + 1) / (F_i(moved) + 1) for even i; then the same of
 *                   dy^2 / (wait + 0.001)                                                    100
 *                   F_i(moved) for even i; present; 0 if present, else wait                  1
 *     each context  its value c and, for a feature, c' of the tick before                    own
 *                   for a feature, with u = c' / (1 + |c'|): F_1..F_4(u dy); F_1..F_4(u D)   0
 *
 * With N_i = F_i(present) and N'_i = N_i - present, a sampled signal has F_i(N'_i dy) / (N_i +
 * 0.001) in place of F_i(dy): its value less the fading mean of its readings. It has their mean
 * age, F_i(N'_i D) / (N_i + 0.001), in place of the mean of dy^2 / (wait + 0.001). */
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
