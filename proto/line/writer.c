#include "proto/line/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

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

typedef struct {
    char *key;
    size_t place;   /* in an estimate's values */
    bool is_spread; /* a variance, of which the root is written */
} line_column;

/* Lists of line_column: one for each engine, and last what belongs to the tick. */
struct line_template {
    filterd_bytes columns[FILTERD_ENGINES + 1];
    char hash[FILTERD_HASH_SIZE];
};

#define TICK FILTERD_ENGINES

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

static const line_column *columns_of(const line_template *self, size_t list, size_t *count)
{
    *count = self->columns[list].size / sizeof(line_column);
    return (const line_column *)self->columns[list].data;
}

/* The tick's columns may share a line with those of any engine. */
static bool is_taken(const line_template *self, size_t list, const char *key)
{
    for (size_t other = list == TICK ? 0 : list, count; other <= list; other++)
        for (const line_column *at = columns_of(self, other, &count); count--; at++)
            if (strcmp(at->key, key) == 0)
                return true;
    return false;
}

static void add_fixed(line_template *self, size_t list, const char *key, size_t place,
                      bool is_spread)
{
    line_column added = {memory_strdup(key), place, is_spread};
    filterd_bytes_append(&self->columns[list], &added, sizeof added);
    if (self->columns[list].failed)
        abort(); /* as memory.h does */
}

static void add(line_template *self, size_t list, const char *name, const char *suffix,
                size_t place, bool is_spread)
{
    filterd_bytes key = {0};
    filterd_bytes_printf(&key, "%s%s", name, suffix);
    while (!key.failed && (is_reserved((char *)key.data) || is_taken(self, list, (char *)key.data)))
        filterd_bytes_printf(&key, "_");
    add_fixed(self, list, key.failed ? name : (char *)key.data, place, is_spread);
    filterd_bytes_free(&key);
}

static void add_engine(line_template *self, const filterd_model_info *info,
                       filterd_engine_kind kind)
{
    const filterd_engine_layout *at = &info->layout.engine[kind];
    for (size_t i = 0; i < at->states; i++) {
        char latent[24];
        const char *name = latent;
        if (kind != FILTERD_VARIATIONAL && i < info->spec->state.count)
            name = info->spec->state.items[i].text;
        else
            snprintf(latent, sizeof latent, "z%zu", i + 1);
        add(self, kind, name, "", at->mean + i, false);
        add(self, kind, name, "_sd", at->cov + i * (at->states + 1), true);
    }
    for (size_t j = 0; at->denoised_mean && j < info->channels; j++) {
        add(self, kind, info->channel_names[j], "_denoised", at->denoised_mean + j, false);
        add(self, kind, info->channel_names[j], "_denoised_sd",
            at->denoised_cov + j * (info->channels + 1), true);
    }
    if (at->nis) {
        add_fixed(self, kind, "nis", at->nis, false);
        add_fixed(self, kind, "loglik", at->loglik, false);
    }
    if (at->w2)
        add_fixed(self, kind, "w2", at->w2, false);
}

line_template *line_template_new(const filterd_model_info *info)
{
    line_template *self = memory_new(1, sizeof *self);
    memcpy(self->hash, info->hash, sizeof self->hash);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        add_engine(self, info, kind);
    for (size_t j = 0; j < info->channels; j++)
        add(self, TICK, info->channel_names[j], "", j, false);
    for (size_t i = 0; i < info->outputs; i++)
        add(self, TICK, info->spec->outputs.items[i].name.text, "", info->layout.out + i, false);
    return self;
}

void line_template_free(line_template *self)
{
    for (size_t list = 0, count; list <= TICK; list++) {
        for (const line_column *at = columns_of(self, list, &count); count--; at++)
            free(at->key);
        filterd_bytes_free(&self->columns[list]);
    }
    free(self);
}

/* Line protocol has no nil: such a field is left out. */
static void put_columns(filterd_bytes *out, const line_template *keys, size_t list,
                        const double *values)
{
    size_t count;
    for (const line_column *at = columns_of(keys, list, &count); count--; at++) {
        double value = at->is_spread ? sqrt(values[at->place]) : values[at->place];
        if (!isfinite(value))
            continue;
        char text[FILTERD_NUMBER_SIZE];
        put(out, ",");
        put_name(out, at->key, strlen(at->key), true);
        put(out, "=");
        filterd_bytes_append(out, text, filterd_number_format(value, text));
    }
}

static void put_tick(filterd_bytes *out, const line_template *keys,
                     const filterd_estimate *estimate)
{
    put_columns(out, keys, TICK, estimate->values);
    filterd_bytes_printf(out, ",model=\"%s\"", keys->hash);
    const char *before = ",flags=\"";
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++)
        if (estimate->flags >> bit & 1) {
            put(out, before);
            put(out, filterd_flag_name(bit));
            before = ",";
        }
    put(out, estimate->flags ? "\"" : "");
}

void line_write_estimate(filterd_bytes *out, const line_template *keys, const char *stream,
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
            put_columns(out, keys, kind, estimate->values);
        if (first)
            put_tick(out, keys, estimate);
        filterd_bytes_printf(out, " %" PRId64 "\n", estimate->t);
        first = false;
    }
}

/* No model's measurement can have this name. */
void line_write_alarm(filterd_bytes *out, const alarm_notice *notice)
{
    put(out, "filterd-alarms,alarm=");
    put_name(out, notice->alarm, strlen(notice->alarm), true);
    put(out, ",stream=");
    put_name(out, notice->stream, strlen(notice->stream), true);
    filterd_bytes_printf(out, " on=%s,seq=%" PRIu64 "i %" PRId64 "\n",
                         notice->on ? "true" : "false", notice->seq, notice->t);
}
