/* The exact filter of a linear, conditionally Gaussian system: equations (10) and (11) of Horvath,
 * Kratsios, Limmer and Yang (arXiv 2310.19603).
 *
 * Gaps run from nanoseconds to months, so no differential equation is stepped. X and, with `path`,
 * each channel's move since its last reading form one linear system, whose law is carried over the
 * whole gap in closed form (transition.h). Usual ticks are filtered as U D U' in doubles, after
 * Thornton and Bierman (lanes.h). No form of the filter is right in doubles after an unstable
 * state's long gap, or early in a slow season. So where a variance falls 2^48-fold within a tick,
 * or the law is that thin along a reading, the tick is filtered again in as many bits as it lost
 * and 96 more (careful.c). A large prior variance only approximates a diffuse start, so the unknown
 * directions are kept apart until readings see them (wide_law.h). */
#pragma once

#include "core/model/filter.h"

/* Completes the model's prior. NULL, with the cause, if it has none. */
filter *reference_new(filterd_model *model, filterd_error *error);
