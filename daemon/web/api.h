#pragma once

#include "core/base/bytes.h"

/* Appends as JSON the one MessagePack value that the daemon itself has put in `packed`. */
void api_json(filterd_bytes *out, const filterd_bytes *packed);
