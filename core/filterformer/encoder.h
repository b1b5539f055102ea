/* From a stream's ticks to the network's rows, at a cost that does not grow with the stream.
 * Training and serving share this code. Whatever has had no value yet counts as 0. */
#pragma once

#include "core/filterformer/guide.h"
#include "core/filterformer/network.h"

#define FF_SCALES 8 /* of the fading sums: T/2, T/4, ... T/256 */
#define FF_RECENT 8 /* ticks whose increments and gaps are kept */
#define FF_GRIDS 4  /* that hold a window's path, each three times as coarse as the last */
#define FF_USUAL_SNAPSHOTS 32 /* of a window */

/* What the network is told of a signal's level. These numbers are stored. */
typedef enum {
    FF_LEVEL_IGNORED,
    FF_LEVEL_READ,
    FF_LEVEL_EARLY, /* only while the prior is remembered */
} ff_level;

/* A dimension of the path: a channel, or an input that coefficients read. */
typedef struct {
    bool is_input;
    size_t index;  /* of the channel or field */
    double step;   /* the size of a usual increment, which is the signal's unit */
    double centre; /* of its level */
    double spread;
    ff_level level;
    bool follows;  /* its level is taken relative to the first channel's */
    bool sampled;  /* each value is a noisy reading, so ticks count and not the time between them */
    double period; /* of an angle, whose moves wrap; the model gives it, and it is not stored */
} ff_signal;

typedef enum {
    FF_FEATURE,
    FF_OWN, /* a stream's own parameter */
    FF_AGE,
    FF_DAY_SINE,
    FF_DAY_COSINE,
} ff_context_kind;

/* Another number that the system depends on, read as (value - level - centre) / spread. */
typedef struct {
    ff_context_kind kind;
    size_t index;  /* of the feature or the column of own parameters */
    size_t signal; /* a feature's channel */
    bool relative; /* whether that channel's level is taken off */
    double centre, spread;
    double gain; /* with which it is compressed */
} ff_context;

typedef struct ff_encoder ff_encoder;

/* Takes a tick into the state and writes a row of the network. Returns FILTERD_FLAG_WARMING, or
 * FILTERD_FLAG_PAST_HORIZON, which leaves the row unset, or 0. */
typedef uint32_t (*ff_step)(const ff_encoder *encoder, const ff_network *net, void *state,
                            const learned_view *view, float *row);

struct ff_encoder {
    bool horizon;
    double span; /* T */
    double gap;  /* a usual one */
    size_t signal_count, context_count;
    ff_signal *signals;
    ff_context *contexts;
    ff_guide *guide; /* in guided mode, which adds to window mode; planned before the encoder */

    size_t times, references;
    size_t knots; /* of a reference path in horizon mode */

    /* Made by ff_encoder_plan, the first three as zeros. */
    /* In window mode, references x signals x padded times, at the lags. In horizon mode,
     * references x signals x knots, at knot_times; snapshots are then at query_times. */
    float *paths;
    double *knot_times, *query_times;
    size_t inputs, linear, state_bytes;
    size_t window_at, window_linear; /* among the inputs: where the window's begin, and how many of
                                        those are linear */
    size_t guide_at;                 /* in a state, in bytes */
    double per_span, per_gap;        /* their inverses */
    double finest;                   /* points of the finest grid in a time unit */
    float *gain;                     /* per padded input: see nn_kernels.compress */
    ff_step step;
    struct arena *pool;
};

/* The caller fills in the signals, contexts and sizes, and then plans. */
ff_encoder *ff_encoder_new(size_t signal_count, size_t context_count);
void ff_encoder_free(ff_encoder *encoder);
void ff_encoder_plan(ff_encoder *encoder);

static inline uint32_t ff_encoder_step(const ff_encoder *encoder, const ff_network *net,
                                       void *state, const learned_view *view, float *row)
{
    return encoder->step(encoder, net, state, view, row);
}

/* Completes rows, apart from their streams: distances in window mode, and compression. */
void ff_encoder_finish(const ff_encoder *encoder, const ff_network *net, float *rows, size_t count);

/* The latest value; NaN if there has been none. */
static inline double ff_signal_value(const ff_signal *signal, const learned_view *view)
{
    return (signal->is_input ? view->inputs : view->last)[signal->index];
}

/* Before its centre and spread are applied, as is the next. */
static inline double ff_signal_level(const ff_signal *signal, const learned_view *view)
{
    return ff_signal_value(signal, view) - (signal->follows ? view->last[0] : 0);
}

double ff_time_of_day(ff_context_kind kind, int64_t t);

static inline double ff_context_value(const ff_context *context, const learned_view *view)
{
    if (context->kind == FF_FEATURE)
        return view->features[context->index] -
               (context->relative ? view->last[context->signal] : 0);
    if (context->kind == FF_OWN)
        return view->own[context->index];
    return context->kind == FF_AGE ? view->age : ff_time_of_day(context->kind, view->t);
}

/* Scaled numbers are cut off here, so that their squares and sums stay finite in float32. */
#define FF_LARGEST 1e9

/* NaN counts as 0. */
static inline float ff_bounded(double x)
{
    if (__builtin_expect(__builtin_fabs(x) <= FF_LARGEST, 1))
        return (float)x;
    return x > 0 ? (float)FF_LARGEST : x < 0 ? (float)-FF_LARGEST : 0;
}

/* The two modes, for encoder.c. */
void ff_window_plan(ff_encoder *encoder);
void ff_horizon_plan(ff_encoder *encoder);
