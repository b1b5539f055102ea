/* The running functionals of a channel, all but `lag`. */
#pragma once

#include "core/model/spec.h"

/* The value at a channel's first reading. */
double feature_start(filterd_feature_kind kind, double y);

/* The value after the reading y, which came dt after the reading `before`. */
double feature_next(filterd_feature_kind kind, double value, double before, double y, double dt,
                    double tau);
