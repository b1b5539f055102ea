/* A recording as the ELBO sees it: standardised, with long gaps cut into steps that read nothing.
 */
#pragma once

#include "core/variational/recording.h"

/* Like a recording, but with gaps in typical gaps. A gap of more than `longest` steps starts a new
 * sequence. For variational_recording_free. */
variational_recording variational_series(const variational_recording *recording,
                                         const variational_units *units, size_t longest);

/* The number of steps from `first` to the end of its sequence, or `most` if that is fewer. */
size_t variational_series_run(const variational_recording *series, size_t first, size_t most);
