/* The functions of binding.h that choose and fit models. */

#include "clients/lib/binding.h"
#include "clients/lib/host.h"
#include "core/fit/choose.h"
#include "proto/model/draft_yaml.h"
#include "proto/model/fit_json.h"
#include "proto/model/params_csv.h"
#include "proto/model/spec_yaml.h"
#include "proto/rpc/pack.h"

/* Sorts the ticks by stream. A tick's line is its row in the table, from 0. */
static filterd_series *split_streams(const filterd_tick_table *ticks, arena *pool)
{
    filterd_series *all = arena_alloc(pool, ticks->streams, sizeof *all);
    size_t width = ticks->width;
    for (size_t i = 0; i < ticks->count; i++)
        all[ticks->stream ? ticks->stream[i] : 0].count++;
    for (size_t k = 0; k < ticks->streams; k++) {
        size_t count = all[k].count;
        all[k] = (filterd_series){.key = ticks->keys ? arena_strdup(pool, ticks->keys[k]) : NULL,
                                  .width = width,
                                  .t = arena_alloc(pool, count, sizeof(int64_t)),
                                  .values = arena_alloc(pool, count * width, sizeof(double)),
                                  .lines = arena_alloc(pool, count, sizeof(int))};
    }
    for (size_t i = 0; i < ticks->count; i++) {
        filterd_series *series = &all[ticks->stream ? ticks->stream[i] : 0];
        memcpy(series->values + series->count * width, ticks->values + i * width,
               width * sizeof(double));
        series->t[series->count] = ticks->t[i];
        series->lines[series->count++] = (int)i;
    }
    return all;
}

/* Frees the text. */
static void pack_part(filterd_bytes *out, const char *key, filterd_bytes *text)
{
    pack_text(out, key);
    pack_bin(out, text->data, text->size);
    out->failed |= text->failed;
    filterd_bytes_free(text);
}

bool filterd_binding_fit(const filterd_model *model, const filterd_source *source,
                         const filterd_tick_table *ticks, bool shared, filterd_bytes *out,
                         filterd_error *error)
{
    locale_t before = host_enter();
    const filterd_spec *spec = filterd_model_describe(model)->spec;
    const filterd_bytes *old = &source->parts[FILTERD_PART_YAML];
    arena *pool = arena_new();
    likelihood data = {.spec = spec, .series = split_streams(ticks, pool), .count = ticks->streams};
    fit_result all = fit_result_new(spec, pool);
    filterd_bytes yaml = {0}, own = {0}, report = {0}, notes = {0};
    bool ok = fit_model(&data, &(fit_options){0}, &all, error) &&
              filterd_spec_rewrite(spec, old->data, old->size, all.values, &yaml, error);
    if (ok && *all.note.message)
        filterd_bytes_printf(&notes, "%s\n", all.note.message);

    const stream_fit *fits =
        ok && ticks->keys && !shared ? fit_each_stream(&data, &all, pool) : NULL;
    size_t fitted = 0;
    for (size_t k = 0; fits && k < data.count; k++) {
        fitted += fits[k].fitted;
        if (!fits[k].fitted)
            filterd_bytes_printf(&notes, "%s: not fitted: %s\n", data.series[k].key,
                                 fits[k].result.note.message);
    }
    if (fitted) {
        filterd_param_table table = fit_stream_table(&data, fits, pool);
        filterd_params_write(spec, &table, &own);
    }
    if (ok)
        fit_json(&data, &all, fits, &report);
    pack_map(out, 4);
    pack_part(out, "yaml", &yaml);
    pack_part(out, "params", &own);
    pack_part(out, "report", &report);
    pack_part(out, "notes", &notes);
    arena_free(pool);
    host_leave(before);
    return ok;
}

static void pack_choice(const model_choice *choice, const char *const *headers, filterd_bytes *out)
{
    filterd_bytes yaml = {0}, notes = {0};
    pack_map(out, 3);
    draft_write(&choice->model, &yaml);
    pack_part(out, "yaml", &yaml);
    if (choice->backwards)
        filterd_bytes_printf(&notes, "skipped %zu rows whose time runs backwards, from row %d\n",
                             choice->backwards, choice->backwards_line);
    pack_text(out, "fields");
    pack_array(out, choice->series->width);
    for (size_t i = 0; i < choice->series->width; i++) {
        const chosen_column *column = &choice->columns[i];
        pack_text(out, column->modelled ? column->name : NULL);
        if (!column->modelled)
            filterd_bytes_printf(&notes, "%s: left out, as %s\n", headers[i],
                                 column->cause.message);
    }
    pack_part(out, "notes", &notes);
}

bool filterd_binding_init(const filterd_tick_table *ticks, const char *const *headers,
                          bool every_column, filterd_bytes *out, filterd_error *error)
{
    locale_t before = host_enter();
    arena *pool = arena_new();
    choose_options options = {.every_column = every_column, .for_many = ticks->keys};
    model_choice choice;
    bool ok =
        choose_model(split_streams(ticks, pool), ticks->streams, headers, &options, &choice, error);
    if (ok)
        pack_choice(&choice, headers, out);
    choice_free(&choice);
    arena_free(pool);
    host_leave(before);
    return ok;
}
