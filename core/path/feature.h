/* The running functionals of a channel, all but `lag`, and of its innovations. */
#pragma once

#include "core/model/spec.h"

/* Whether it reads the channel's standardised innovations, and not the channel. */
static inline bool feature_of_innovations(filterd_feature_kind kind)
{
    return kind >= FILTERD_FEATURE_INNOVATION;
}

/* The value at a channel's first reading. Those of innovations start at a right model's mean. */
static inline double feature_start(filterd_feature_kind kind, double y)
{
    if (feature_of_innovations(kind))
        return kind == FILTERD_FEATURE_NIS;
    return kind == FILTERD_FEATURE_VARIANCE || kind == FILTERD_FEATURE_INTEGRAL ? 0 : y;
}

/* The exponentials that feature_next needs, for `count` gaps at once. */
void feature_decays(filterd_feature_kind kind, size_t count, const double *dt, const double *tau,
                    double *decays);

/* The value after the reading y, which came dt after the reading `before`. */
static inline double feature_next(filterd_feature_kind kind, double value, double before, double y,
                                  double dt, double tau, double decay)
{
    switch (kind) {
    case FILTERD_FEATURE_EMA:
        return value - decay * (y - value);
    case FILTERD_FEATURE_VARIANCE:
        return value * decay + (y - before) * (y - before) / tau;
    case FILTERD_FEATURE_MAX:
        return y > value ? y : value;
    case FILTERD_FEATURE_MIN:
        return y < value ? y : value;
    case FILTERD_FEATURE_INTEGRAL:
        return value + 0.5 * (before + y) * dt;
    default:
        break;
    }
    return value;
}

/* The fading mean after the standardised innovation z. In a mean of several, z counts as at most
 * `gate` (or 0 for none), so that a spike does not pass for a lasting fault. */
static inline double feature_after_innovation(filterd_feature_kind kind, double value, double z,
                                              double ticks, double gate)
{
    if (ticks > 1 && gate > 0)
        z = z > gate ? gate : z < -gate ? -gate : z;
    double x = kind == FILTERD_FEATURE_NIS ? z * z : z;
    return ticks > 1 ? value + (x - value) / ticks : x;
}
