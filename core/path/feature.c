#include "core/path/feature.h"

#include <math.h>

double feature_start(filterd_feature_kind kind, double y)
{
    return kind == FILTERD_FEATURE_VARIANCE || kind == FILTERD_FEATURE_INTEGRAL ? 0 : y;
}

double feature_next(filterd_feature_kind kind, double value, double before, double y, double dt,
                    double tau)
{
    switch (kind) {
    case FILTERD_FEATURE_EMA:
        return value - expm1(-dt / tau) * (y - value);
    case FILTERD_FEATURE_VARIANCE:
        return value * exp(-dt / tau) + (y - before) * (y - before) / tau;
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
