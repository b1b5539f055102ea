/* Finds the field value at which a channel's formula gives a wanted reading. */
#pragma once

#include "core/model/formula.h"

/* Moves *field, one of the variables, from its present value to a root. False if none is near. */
bool invert_formula(const formula *channel, const double *variables, double *field, double wanted);
