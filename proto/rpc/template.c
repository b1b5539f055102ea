#include "proto/rpc/template.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/rpc/codes.h"
#include "proto/rpc/pack.h"

#define STRIDE 32    /* literals are copied in whole strides, and the excess is overwritten */
#define HEAD_ROOM 96 /* for the fixed keys and their values, but the stream's name and `y` */
#define NUMBER_SIZE 9
#define ALL_FLAGS ((1U << FILTERD_FLAG_COUNT) - 1)
#define FIXED_KEYS 6 /* stream, seq, t, model, y, flags */

/* Bytes that never change, then one of the estimate's values. */
typedef struct {
    uint32_t literal, size, value;
} step;

typedef struct {
    const step *first, *end;
} section;

struct rpc_template {
    const filterd_model *model;
    const char *hash;
    size_t hash_size;
    filterd_bytes literals, layout;
    step *steps;
    size_t step_count, covered; /* literal bytes that steps hold so far */
    section head, engine[FILTERD_ENGINES], out;
    uint32_t engines;               /* a bit for each that has a section */
    step flags[FILTERD_FLAG_COUNT]; /* their names */
    size_t room;                    /* for all of those */
};

static void add_step(rpc_template *form, size_t value)
{
    size_t size = form->literals.size - form->covered;
    form->steps[form->step_count++] =
        (step){(uint32_t)form->covered, (uint32_t)size, (uint32_t)value};
    form->covered = form->literals.size;
}

static void add_scalar(rpc_template *form, const char *key, size_t offset)
{
    pack_text(&form->literals, key);
    add_step(form, offset);
}

static void add_row(rpc_template *form, size_t offset, size_t count)
{
    pack_array(&form->literals, count);
    for (size_t i = 0; i < count; i++)
        add_step(form, offset + i);
}

static void add_law(rpc_template *form, size_t mean, size_t cov, size_t n)
{
    pack_text(&form->literals, "mean");
    add_row(form, mean, n);
    pack_text(&form->literals, "cov");
    pack_array(&form->literals, n);
    for (size_t i = 0; i < n; i++)
        add_row(form, cov + i * n, n);
}

static section end_section(rpc_template *form, size_t first)
{
    return (section){form->steps + first, form->steps + form->step_count};
}

static section add_engine(rpc_template *form, filterd_engine_kind kind,
                          const filterd_engine_layout *parts, size_t channels)
{
    size_t first = form->step_count;
    pack_text(&form->literals, filterd_engine_name(kind));
    pack_map(&form->literals, 2 + 3 * !!parts->innovation + !!parts->w2 + !!parts->denoised_mean);
    add_law(form, parts->mean, parts->cov, parts->states);
    if (parts->innovation) {
        pack_text(&form->literals, "innovation");
        add_row(form, parts->innovation, channels);
        add_scalar(form, "nis", parts->nis);
        add_scalar(form, "loglik", parts->loglik);
    }
    if (parts->w2)
        add_scalar(form, "w2", parts->w2);
    if (parts->denoised_mean) {
        pack_text(&form->literals, "denoised");
        pack_map(&form->literals, 2);
        add_law(form, parts->denoised_mean, parts->denoised_cov, channels);
    }
    return end_section(form, first);
}

static void add_sections(rpc_template *form, const filterd_model_info *info)
{
    pack_text(&form->literals, "y");
    add_row(form, 0, info->channels);
    form->head = end_section(form, 0);

    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        if (info->layout.engine[kind].states) {
            form->engine[kind] = add_engine(form, kind, &info->layout.engine[kind], info->channels);
            form->engines |= 1U << kind;
        }

    if (info->outputs) {
        size_t first = form->step_count;
        pack_text(&form->literals, "out");
        pack_map(&form->literals, info->outputs);
        for (size_t i = 0; i < info->outputs; i++)
            add_scalar(form, info->spec->outputs.items[i].name.text, info->layout.out + i);
        form->out = end_section(form, first);
    }
}

static void add_flags(rpc_template *form)
{
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++) {
        size_t first = form->literals.size;
        pack_text(&form->literals, filterd_flag_name(bit));
        form->flags[bit] = (step){(uint32_t)first, (uint32_t)(form->literals.size - first), 0};
    }
}

static void describe_engine(filterd_bytes *out, const filterd_engine_layout *parts)
{
    const struct {
        const char *key;
        size_t value;
    } rows[] = {
        {"states", parts->states},
        {"mean", parts->mean},
        {"cov", parts->cov},
        {"innovation", parts->innovation},
        {"nis", parts->nis},
        {"loglik", parts->loglik},
        {"w2", parts->w2},
        {"denoised_mean", parts->denoised_mean},
        {"denoised_cov", parts->denoised_cov},
    };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        count += rows[i].value > 0;
    pack_map(out, count);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i].value)
            pack_key_uint(out, rows[i].key, rows[i].value);
}

static void describe(filterd_bytes *out, const filterd_model_info *info)
{
    size_t engines = 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        engines += info->layout.engine[kind].states > 0;
    pack_map(out, 4 + engines);
    pack_key_text(out, "model", info->hash);
    pack_key_uint(out, "width", info->width);
    pack_key_uint(out, "channels", info->channels);
    pack_text(out, "out");
    pack_map(out, info->outputs);
    for (size_t i = 0; i < info->outputs; i++)
        pack_key_uint(out, info->spec->outputs.items[i].name.text, info->layout.out + i);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        if (info->layout.engine[kind].states) {
            pack_text(out, filterd_engine_name(kind));
            describe_engine(out, &info->layout.engine[kind]);
        }
    }
}

rpc_template *rpc_template_new(const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    rpc_template *form = memory_new(1, sizeof *form);
    form->model = filterd_model_retain(model);
    form->hash = info->hash;
    form->hash_size = strlen(info->hash);
    form->steps = memory_new(info->layout.size + FILTERD_ENGINES + 2, sizeof *form->steps);
    add_sections(form, info);
    add_flags(form);
    describe(&form->layout, info);
    filterd_bytes_append(&form->literals, (uint8_t[STRIDE]){0}, STRIDE);
    if (form->literals.failed || form->layout.failed)
        abort(); /* as memory.h does */
    form->room = form->literals.size + NUMBER_SIZE * form->step_count;
    return form;
}

void rpc_template_free(rpc_template *form)
{
    if (!form)
        return;
    filterd_model_release(form->model);
    filterd_bytes_free(&form->literals);
    filterd_bytes_free(&form->layout);
    free(form->steps);
    free(form);
}

static inline uint8_t *put(uint8_t *end, const void *data, size_t size)
{
    memcpy(end, data, size);
    return end + size;
}

static inline uint8_t *put32(uint8_t *end, uint8_t type, uint32_t value)
{
    *end = type;
    return put(end + 1, &(uint32_t){htobe32(value)}, sizeof value);
}

static inline uint8_t *put64(uint8_t *end, uint8_t type, uint64_t value)
{
    *end = type;
    return put(end + 1, &(uint64_t){htobe64(value)}, sizeof value);
}

#define PUT_LITERAL(end, text) put(end, text, sizeof(text) - 1)

static inline uint8_t *put_literal(const uint8_t *literals, step next, uint8_t *end)
{
    memcpy(end, literals + next.literal, STRIDE);
    if (__builtin_expect(next.size > STRIDE, false))
        for (size_t i = STRIDE; i < next.size; i += STRIDE)
            memcpy(end + i, literals + next.literal + i, STRIDE);
    return end + next.size;
}

_Static_assert(FILTERD_FLAG_COUNT < 16, "the flags' array needs a longer header");

static inline uint8_t *put_flags(const rpc_template *form, uint32_t flags, uint8_t *end)
{
    uint8_t *header = end++;
    *header = CODE_FIXARRAY;
    for (flags &= ALL_FLAGS; flags; flags &= flags - 1, ++*header)
        end = put_literal(form->literals.data, form->flags[__builtin_ctz(flags)], end);
    return end;
}

static inline uint8_t *put_section(const rpc_template *form, section part, const double *values,
                                   uint8_t *end)
{
    const uint8_t *literals = form->literals.data;
    for (const step *at = part.first; at != part.end; at++) {
        const step next = *at;
        end = put_literal(literals, next, end);
        uint64_t bits;
        memcpy(&bits, &values[next.value], sizeof bits);
        if (isnan(values[next.value]))
            *end++ = CODE_NIL;
        else
            end = put64(end, CODE_FLOAT64, bits);
    }
    return end;
}

/* All before the flags' array, but for the map's header. */
static uint8_t *put_head(const rpc_template *form, const char *hash, const char *stream,
                         size_t stream_size, const filterd_estimate *estimate, uint8_t *end)
{
    end = PUT_LITERAL(end, "\xa6stream");
    if (stream_size < 32)
        *end++ = CODE_FIXSTR | (uint8_t)stream_size;
    else
        end = put32(end, CODE_STR32, (uint32_t)stream_size);
    end = PUT_LITERAL(put(end, stream, stream_size), "\xa3seq");
    end = estimate->seq > UINT32_MAX ? put64(end, CODE_UINT64, estimate->seq)
                                     : put32(end, CODE_UINT32, (uint32_t)estimate->seq);
    end = put64(PUT_LITERAL(end, "\xa1t"), CODE_INT64, (uint64_t)estimate->t);
    end = PUT_LITERAL(end, "\xa5model");
    *end++ = CODE_FIXSTR | (uint8_t)form->hash_size;
    memcpy(end, hash, FILTERD_HASH_SIZE - 1);
    end += form->hash_size;
    return PUT_LITERAL(put_section(form, form->head, estimate->values, end), "\xa5"
                                                                             "flags");
}

void rpc_template_encode_as(const rpc_template *form, const char *hash, const char *stream,
                            size_t stream_size, const filterd_estimate *estimate,
                            filterd_bytes *out)
{
    size_t start = out->size, keys = FIXED_KEYS + (form->out.end != NULL);
    uint8_t *end = filterd_bytes_reserve(out, HEAD_ROOM + stream_size + form->room);
    if (!end)
        return;
    end = put_head(form, hash, stream, stream_size, estimate, end + 1);
    end = put_flags(form, estimate->flags, end);
    for (uint32_t left = estimate->engines & form->engines; left; left &= left - 1, keys++)
        end = put_section(form, form->engine[__builtin_ctz(left)], estimate->values, end);
    end = put_section(form, form->out, estimate->values, end);
    out->data[start] = CODE_FIXMAP | (uint8_t)keys;
    out->size = (size_t)(end - out->data);
}

void rpc_template_encode(const rpc_template *form, const char *stream, size_t stream_size,
                         const filterd_estimate *estimate, filterd_bytes *out)
{
    rpc_template_encode_as(form, form->hash, stream, stream_size, estimate, out);
}

void rpc_template_layout(const rpc_template *form, filterd_bytes *out)
{
    filterd_bytes_append(out, form->layout.data, form->layout.size);
}

void rpc_pack_flags(filterd_bytes *out, uint32_t flags)
{
    flags &= ALL_FLAGS;
    pack_array(out, (size_t)__builtin_popcount(flags));
    for (; flags; flags &= flags - 1)
        pack_text(out, filterd_flag_name((unsigned)__builtin_ctz(flags)));
}
