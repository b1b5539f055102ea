/* Several recordings as the fields of one stream, merged by time. Rows of different files that have
 * the same time make one tick; in any other, the fields of the other files are missing. */
#pragma once

#include "proto/text/tick_source.h"

/* Each argument is FILE or FIELD=FILE, as file_fields.h says. Borrows them all. */
tick_source *merge_open(char *const *arguments, size_t count,
                        const filterd_recording_options *options, const filterd_wanted *wanted,
                        filterd_error *error);
