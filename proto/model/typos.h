/* Finds what an editor, a chat or a web page has done to a YAML file. Such characters are allowed
 * in comments and some texts, so they are looked for only once a file has failed to load. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

/* If lines `first` to `last` hold a look-alike character outside a comment, such as a no-break
 * space, replaces the error with one that names it, and returns true. */
bool typos_blame_character(const char *text, size_t size, int first, int last,
                           filterd_error *error);

/* The same for a code fence, a tab that indents, and a key with = or without a space after it. */
bool typos_blame_syntax(const char *text, size_t size, int first, int last, filterd_error *error);
