/* The model that `init` chose, as the text of a NAME.yaml with comments. */
#pragma once

#include "core/base/bytes.h"
#include "core/fit/draft.h"

void draft_write(const draft_model *model, filterd_bytes *out);
