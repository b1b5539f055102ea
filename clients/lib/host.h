/* The program that loads the library may have a locale with a decimal comma, and OpenBLAS on many
 * threads. Between these two calls, models are read and fitted as in filterctl, with neither. */
#pragma once

#include <locale.h>

/* Returns the thread's locale, for host_leave. Threads may be between the calls together. */
locale_t host_enter(void);
void host_leave(locale_t before);
