#include "proto/text/json.h"

#include <math.h>

#include "proto/text/number.h"

size_t filterd_utf8_length(const uint8_t *text, size_t size)
{
    uint8_t lead = text[0];
    size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (lead < 0xc2 || lead > 0xf4 || length > size || text[1] < low || text[1] > high)
        return 0;
    for (size_t i = 2; i < length; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

void filterd_json_string_sized(filterd_bytes *out, const char *text, size_t size)
{
    const uint8_t *bytes = (const uint8_t *)text;
    filterd_json_raw(out, "\"");
    for (size_t i = 0, length; i < size; i += length ? length : 1) {
        length = bytes[i] < 0x80 ? 1 : filterd_utf8_length(bytes + i, size - i);
        if (!length)
            filterd_json_raw(out, "\\ufffd");
        else if (bytes[i] == '"' || bytes[i] == '\\')
            filterd_bytes_printf(out, "\\%c", bytes[i]);
        else if (bytes[i] < 0x20 || bytes[i] == 0x7f)
            filterd_bytes_printf(out, "\\u%04x", bytes[i]);
        else
            filterd_bytes_append(out, bytes + i, length);
    }
    filterd_json_raw(out, "\"");
}

void filterd_json_string(filterd_bytes *out, const char *text)
{
    if (text)
        filterd_json_string_sized(out, text, strlen(text));
    else
        filterd_json_raw(out, "null");
}

void filterd_json_number(filterd_bytes *out, double value)
{
    char text[FILTERD_NUMBER_SIZE];
    if (!isfinite(value))
        filterd_json_raw(out, "null");
    else if (value == 0 && signbit(value))
        filterd_json_raw(out, "-0.0"); /* many parsers read -0 as an integer, which has no sign */
    else
        filterd_bytes_append(out, text, filterd_number_format(value, text));
}

void filterd_json_vector(filterd_bytes *out, const double *values, size_t count)
{
    filterd_json_raw(out, "[");
    for (size_t i = 0; i < count; i++) {
        filterd_json_raw(out, i ? "," : "");
        filterd_json_number(out, values[i]);
    }
    filterd_json_raw(out, "]");
}

void filterd_json_matrix(filterd_bytes *out, const double *values, size_t rows, size_t cols)
{
    filterd_json_raw(out, "[");
    for (size_t i = 0; i < rows; i++) {
        filterd_json_raw(out, i ? "," : "");
        filterd_json_vector(out, values + i * cols, cols);
    }
    filterd_json_raw(out, "]");
}

void filterd_json_flags(filterd_bytes *out, uint32_t flags)
{
    const char *comma = "";
    filterd_json_raw(out, "[");
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++)
        if (flags >> bit & 1) {
            filterd_bytes_printf(out, "%s\"%s\"", comma, filterd_flag_name(bit));
            comma = ",";
        }
    filterd_json_raw(out, "]");
}

/* Leaves the object open. */
static void open_law(filterd_bytes *out, const double *mean, const double *cov, size_t size)
{
    filterd_json_raw(out, "{\"mean\":");
    filterd_json_vector(out, mean, size);
    filterd_json_raw(out, ",\"cov\":");
    filterd_json_matrix(out, cov, size, size);
}

static void write_engine(filterd_bytes *out, const filterd_engine_layout *at, size_t channels,
                         const double *values)
{
    open_law(out, values + at->mean, values + at->cov, at->states);
    if (at->innovation) {
        filterd_json_raw(out, ",\"innovation\":");
        filterd_json_vector(out, values + at->innovation, channels);
        filterd_json_raw(out, ",\"nis\":");
        filterd_json_number(out, values[at->nis]);
        filterd_json_raw(out, ",\"loglik\":");
        filterd_json_number(out, values[at->loglik]);
    }
    if (at->w2) {
        filterd_json_raw(out, ",\"w2\":");
        filterd_json_number(out, values[at->w2]);
    }
    if (at->denoised_mean) {
        filterd_json_raw(out, ",\"denoised\":");
        open_law(out, values + at->denoised_mean, values + at->denoised_cov, channels);
        filterd_json_raw(out, "}");
    }
    filterd_json_raw(out, "}");
}

void filterd_json_estimate(filterd_bytes *out, const filterd_model_info *info, const char *stream,
                           const filterd_estimate *estimate)
{
    filterd_json_raw(out, "{\"stream\":");
    filterd_json_string(out, stream);
    char number[FILTERD_NUMBER_SIZE];
    uint64_t t = (uint64_t)estimate->t;
    filterd_json_raw(out, ",\"seq\":");
    filterd_bytes_append(out, number, number_format_whole(estimate->seq, number));
    filterd_json_raw(out, estimate->t < 0 ? ",\"t\":-" : ",\"t\":");
    filterd_bytes_append(out, number, number_format_whole(estimate->t < 0 ? -t : t, number));
    filterd_json_raw(out, ",\"model\":\"");
    filterd_json_raw(out, info->hash);
    filterd_json_raw(out, "\",\"y\":");
    filterd_json_vector(out, estimate->values, info->channels);
    filterd_json_raw(out, ",\"flags\":");
    filterd_json_flags(out, estimate->flags);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        if (estimate->engines >> kind & 1) {
            filterd_json_raw(out, ",\"");
            filterd_json_raw(out, filterd_engine_name(kind));
            filterd_json_raw(out, "\":");
            write_engine(out, &info->layout.engine[kind], info->channels, estimate->values);
        }
    for (size_t i = 0; i < info->outputs; i++) {
        filterd_json_raw(out, i ? "," : ",\"out\":{");
        filterd_json_string(out, info->spec->outputs.items[i].name.text);
        filterd_json_raw(out, ":");
        filterd_json_number(out, estimate->values[info->layout.out + i]);
    }
    filterd_json_raw(out, info->outputs ? "}}" : "}");
}
