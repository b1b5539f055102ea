#include "proto/rpc/tick.h"

#include <endian.h>
#include <math.h>
#include <string.h>

#include "proto/rpc/codes.h"
#include "proto/rpc/packed.h"

#define HEAD "\x93\x02\xa4tick"
#define HEAD_SIZE (sizeof HEAD - 1)

typedef struct {
    const uint8_t *at, *end;
} cursor;

static inline size_t left(const cursor *in)
{
    return (size_t)(in->end - in->at);
}

static inline bool skip(cursor *in, uint8_t code)
{
    bool found = left(in) && *in->at == code;
    in->at += found;
    return found;
}

static inline uint64_t big_endian64(const uint8_t *bytes)
{
    uint64_t bits;
    memcpy(&bits, bytes, sizeof bits);
    return be64toh(bits);
}

static inline bool read_int(cursor *in, int64_t *out)
{
    if (!left(in))
        return false;
    uint8_t code = *in->at;
    if (code < CODE_FIXMAP || code >= CODE_NEGATIVE) {
        *out = code < CODE_FIXMAP ? code : code - 0x100;
        in->at++;
        return true;
    }
    size_t width = (size_t)1 << (code & 3);
    if (code < CODE_UINT8 || code > CODE_INT64 || left(in) <= width)
        return false;
    /* The eight bytes that end with the number all lie in the frame, thanks to its head. */
    in->at += 1 + width;
    size_t excess = 64 - 8 * width;
    uint64_t bits = big_endian64(in->at - 8) << excess;
    *out = code >= CODE_INT8 ? (int64_t)bits >> excess : (int64_t)(bits >> excess);
    return code >= CODE_INT8 || *out >= 0;
}

static inline bool read_str(cursor *in, const char **text, size_t *size)
{
    if (left(in) < 2)
        return false;
    if ((*in->at & CODE_NEGATIVE) == CODE_FIXSTR)
        *size = *in->at++ - CODE_FIXSTR;
    else if (skip(in, CODE_STR8))
        *size = *in->at++;
    else
        return false;
    if (*size > left(in))
        return false;
    *text = (const char *)in->at;
    in->at += *size;
    return true;
}

static inline bool read_value(cursor *in, double *out)
{
    int64_t whole;
    if (left(in) > sizeof *out && skip(in, CODE_FLOAT64)) {
        memcpy(out, &(uint64_t){big_endian64(in->at)}, sizeof *out);
        in->at += sizeof *out;
    } else if (skip(in, CODE_NIL)) {
        *out = NAN;
    } else if (read_int(in, &whole)) {
        *out = (double)whole;
    } else {
        return false;
    }
    return true;
}

static inline bool read_id(cursor *in, rpc_plain_tick *out)
{
    if (skip(in, CODE_NIL))
        return true;
    out->source = "";
    if (skip(in, CODE_FIXARRAY + 2) &&
        !(read_str(in, &out->source, &out->source_size) && out->source_size <= RPC_MAX_SOURCE))
        return false;
    bool ascii = true;
    for (size_t i = 0; i < out->source_size; i++)
        ascii &= out->source[i] >= ' ' && out->source[i] <= '~';
    return ascii && read_int(in, &out->id);
}

size_t rpc_tick_read(const uint8_t *data, size_t size, rpc_plain_tick *out)
{
    if (size <= HEAD_SIZE || memcmp(data, HEAD, HEAD_SIZE) != 0)
        return 0;
    cursor in = {data + HEAD_SIZE, data + size};
    bool has_id = skip(&in, CODE_FIXARRAY + 4);
    if (!(has_id || skip(&in, CODE_FIXARRAY + 3)) ||
        !read_str(&in, &out->stream, &out->stream_size))
        return 0;
    if (skip(&in, CODE_NIL))
        out->t = RPC_NOW;
    else if (!read_int(&in, &out->t) || out->t == RPC_NOW)
        return 0;

    if (!left(&in) || (*in.at & ~RPC_PLAIN_VALUES) != CODE_FIXARRAY)
        return 0;
    out->value_count = *in.at++ - CODE_FIXARRAY;
    for (size_t i = 0; i < out->value_count; i++)
        if (!read_value(&in, &out->values[i]))
            return 0;
    out->source = NULL;
    out->source_size = 0;
    return !has_id || read_id(&in, out) ? (size_t)(in.at - data) : 0;
}
