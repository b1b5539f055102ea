/* The running functionals of a channel, all but `lag`. */
#pragma once

#include "core/model/spec.h"

/* The value at a channel's first reading. */
static inline double feature_start(filterd_feature_kind kind, double y)
{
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
    case FILTERD_FEATURE_LAG:
        break;
    }
    return value;
}
