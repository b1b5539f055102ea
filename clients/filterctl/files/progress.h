/* A long task's progress on standard error: one line that is rewritten on a terminal, and a line
 * every ten seconds elsewhere. */
#pragma once

#include "core/fit/fit.h"

fit_progress progress_start(void);

/* Clears the line, before anything else is printed. */
void progress_end(void);
