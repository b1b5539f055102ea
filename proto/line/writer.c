#include "proto/line/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "core/base/memory.h"
#include "proto/text/number.h"

static void put(filterd_bytes *out, const char *text)
{
    filterd_bytes_append(out, text, strlen(text));
}

/* The grammar has no way to write a newline, or a backslash at a name's end. */
static void put_name(filterd_bytes *out, const char *name, size_t size, bool escape_equals)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)name[i];
        if (c < ' ' || c == '\\') {
            filterd_bytes_printf(out, "%%%02X", c);
            continue;
        }
        if (c == ',' || c == ' ' || (c == '=' && escape_equals))
            put(out, "\\");
        filterd_bytes_append(out, &c, 1);
    }
}

/* InfluxDB refuses a field called time, and one that changes its type. */
static bool is_reserved(const char *name)
{
    static const char *const reserved[] = {"time",  "stream", "engine", "seq", "model",
                                           "flags", "nis",    "loglik", "w2"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (strcmp(name, reserved[i]) == 0)
            return true;
    return false;
}

/* Line protocol has no nil: such a field is left out. */
static void put_field(filterd_bytes *out, const char *name, const char *suffix, double value)
{
    if (!isfinite(value))
        return;
    char text[FILTERD_NUMBER_SIZE];
    put(out, ",");
    put_name(out, name, strlen(name), true);
    put(out, suffix);
    put(out, "=");
    filterd_bytes_append(out, text, filterd_number_format(value, text));
}

static void put_named(filterd_bytes *out, const char *name, double value)
{
    put_field(out, name, is_reserved(name) ? "_" : "", value);
}

static void put_engine(filterd_bytes *out, const filterd_model_info *info, filterd_engine_kind kind,
                       const double *values)
{
    const filterd_engine_layout *at = &info->layout.engine[kind];
    for (size_t i = 0; i < at->states; i++) {
        char latent[24];
        const char *name = latent;
        if (kind != FILTERD_VARIATIONAL && i < info->spec->state.count)
            name = info->spec->state.items[i].text;
        else
            snprintf(latent, sizeof latent, "z%zu", i + 1);
        put_named(out, name, values[at->mean + i]);
        put_field(out, name, "_sd", sqrt(values[at->cov + i * (at->states + 1)]));
    }
    for (size_t j = 0; at->denoised_mean && j < info->channels; j++) {
        double variance = values[at->denoised_cov + j * (info->channels + 1)];
        put_field(out, info->channel_names[j], "_denoised", values[at->denoised_mean + j]);
        put_field(out, info->channel_names[j], "_denoised_sd", sqrt(variance));
    }
    if (at->nis) {
        put_field(out, "nis", "", values[at->nis]);
        put_field(out, "loglik", "", values[at->loglik]);
    }
    if (at->w2)
        put_field(out, "w2", "", values[at->w2]);
}

/* What belongs to the tick rather than to an engine. */
static void put_tick(filterd_bytes *out, const filterd_model_info *info,
                     const filterd_estimate *estimate)
{
    for (size_t j = 0; j < info->channels; j++)
        put_named(out, info->channel_names[j], estimate->values[j]);
    for (size_t i = 0; i < info->outputs; i++)
        put_named(out, info->spec->outputs.items[i].name.text,
                  estimate->values[info->layout.out + i]);
    filterd_bytes_printf(out, ",model=\"%s\"", info->hash);
    const char *before = ",flags=\"";
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++)
        if (estimate->flags >> bit & 1) {
            put(out, before);
            put(out, filterd_flag_name(bit));
            before = ",";
        }
    put(out, estimate->flags ? "\"" : "");
}

void line_write_estimate(filterd_bytes *out, const filterd_model_info *info, const char *stream,
                         const filterd_estimate *estimate)
{
    bool first = true;
    for (filterd_engine_kind kind = 0; kind <= FILTERD_ENGINES; kind++) {
        bool ran = kind < FILTERD_ENGINES && estimate->engines >> kind & 1;
        if (!ran && !(kind == FILTERD_ENGINES && first))
            continue;
        put(out, "filterd_");
        put_name(out, stream, strcspn(stream, "."), false);
        put(out, ran ? ",engine=" : "");
        put(out, ran ? filterd_engine_name(kind) : "");
        put(out, ",stream=");
        put_name(out, stream, strlen(stream), true);
        filterd_bytes_printf(out, " seq=%" PRIu64 "i", estimate->seq);
        if (ran)
            put_engine(out, info, kind, estimate->values);
        if (first)
            put_tick(out, info, estimate);
        filterd_bytes_printf(out, " %" PRId64 "\n", estimate->t);
        first = false;
    }
}
