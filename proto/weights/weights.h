/* Weights files: safetensors of F32 and F64 arrays. Their metadata has `format`, which is 1, and
 * `checksum`: zlib's CRC-32 of the whole file in eight lower-case hex digits, read as 00000000 for
 * the sum, and spelled "checksum":"..." without spaces. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/tensors.h"

/* Appends the file to out; the same set gives the same bytes. The notes `format` and `checksum`
 * are the file's own, and must not be in the set. False if memory runs out. */
bool filterd_weights_encode(const tensors *set, filterd_bytes *out);

/* The set that was encoded, for tensors_free. NULL for a file that is damaged, cut short or of
 * another format; the error does not name the file. */
tensors *filterd_weights_decode(const void *data, size_t size, filterd_error *error);
