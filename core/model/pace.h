/* How a caller that must not be held up for long limits the work of an engine. */
#pragma once

#include <stdbool.h>

#include "core/model/estimate.h"

/* Whether there is time for about so many more nanoseconds of work. */
typedef bool filterd_pace(void *context, double nanoseconds);

/* The status of a tick for which there was no time. Like a refused one it has changed nothing, and
 * it gives the same bits wherever it is run again. */
#define FILTERD_PUT_OFF ((filterd_status)(FILTERD_STATUSES + 1))
