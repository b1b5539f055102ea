#include "daemon/outputs/history/series.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "core/model/deviation.h"
#include "daemon/outputs/history/thinning.h"
#include "proto/rpc/pack.h"

#define NO_ENGINE FILTERD_ENGINES

/* Estimates gather in a block, so that each series can pick its extremes from many in one loop, and
 * find the deviations of those alone. */
#define BLOCK_MOST 256
#define BLOCK_LEAST 16
#define BLOCK_VALUES 4096 /* as far as the least allows */

typedef enum {
    SERIES_READING,
    SERIES_OUTPUT,
    SERIES_STATE,
    SERIES_DENOISED,
    SERIES_NIS,
    SERIES_W2
} series_kind;

static const char *const kind_names[] = {"reading", "output", "state", "denoised", "nis", "w2"};

typedef struct series {
    series_kind kind;
    filterd_engine_kind engine;
    char *name;
    bool has_sd;
    thinning kept;

    /* Where the model in hand has it, if it does. */
    bool present;
    size_t value, variance;
    struct series *next;
} series;

struct series_set {
    size_t points, count;
    series *all;
    const filterd_model *model;
    const filterd_model_info *info;
    deviations *deviations;

    /* The block: in order of time, and all from the same engines. */
    size_t rows, room, width;
    uint32_t engines, flags[BLOCK_MOST];
    int64_t t[BLOCK_MOST];
    double *values; /* room x width */
};

series_set *series_new(size_t points)
{
    series_set *self = memory_new(1, sizeof *self);
    self->points = points;
    return self;
}

void series_set_points(series_set *self, size_t points)
{
    self->points = points;
    for (series *at = self->all; at; at = at->next)
        at->kept.most = points;
}

/* Takes it out of the list. */
static void free_series(series_set *self, series **link)
{
    series *item = *link;
    *link = item->next;
    self->count--;
    filterd_bytes_free(&item->kept.points);
    free(item->name);
    free(item);
}

static void leave_model(series_set *self)
{
    deviations_free(self->deviations);
    free(self->values);
    if (self->model)
        filterd_model_release(self->model);
}

void series_free(series_set *self)
{
    while (self->all)
        free_series(self, &self->all);
    leave_model(self);
    free(self);
}

/* The flag is the whole tick's. A reading that the gate dropped is one without an innovation. */
static bool is_outlier(const series_set *self, const series *item, const filterd_estimate *estimate)
{
    size_t innovation = self->info->layout.engine[FILTERD_REFERENCE].innovation;
    if (!(estimate->flags & FILTERD_FLAG_OUTLIER) || isnan(estimate->values[item->value]))
        return false;
    return item->kind == SERIES_NIS ||
           (item->kind == SERIES_READING &&
            (self->info->channels == 1 || isnan(estimate->values[innovation + item->value])));
}

static void keep(series_set *self, series *item, const filterd_estimate *estimate)
{
    thinning_point point = {estimate->t, estimate->values[item->value], NAN,
                            is_outlier(self, item, estimate)};
    if (item->has_sd && item->kind == SERIES_OUTPUT)
        point.sd = deviations_of(self->deviations, estimate, item->value - self->info->layout.out);
    else if (item->has_sd)
        point.sd = sqrt(estimate->values[item->variance]);
    thinning_add(&item->kept, point);
}

static void keep_row(series_set *self, series *item, size_t row)
{
    keep(self, item,
         &(filterd_estimate){.t = self->t[row],
                             .flags = self->flags[row],
                             .engines = self->engines,
                             .values = self->values + row * self->width});
}

/* Of rows in one cell, keeps the lowest and the highest, and the block's ends, which may turn out
 * to be those of the series. */
static void keep_cell(series_set *self, series *item, size_t begin, size_t end)
{
    size_t low = begin, high = begin;
    double least = INFINITY, most = -INFINITY;
    const double *value = self->values + begin * self->width + item->value;
    for (size_t row = begin; row < end; row++, value += self->width) {
        if (*value < least) {
            least = *value;
            low = row;
        }
        if (*value > most) {
            most = *value;
            high = row;
        }
    }
    size_t earlier = low < high ? low : high, later = low < high ? high : low;
    if (begin == 0 && earlier > 0)
        keep_row(self, item, 0);
    keep_row(self, item, earlier);
    if (later > earlier)
        keep_row(self, item, later);
    if (end == self->rows && later < end - 1)
        keep_row(self, item, end - 1);
}

static bool has_run(const series *item, uint32_t engines)
{
    return item->present && (engines | 1U << NO_ENGINE) >> item->engine & 1;
}

static void keep_block(series_set *self)
{
    const int64_t *t = self->t;
    for (series *at = self->all; at; at = at->next)
        for (size_t begin = 0, end; has_run(at, self->engines) && begin < self->rows; begin = end) {
            const int64_t cell = at->kept.cell;
            end = thinning_same_cell(t[begin], t[self->rows - 1], cell) ? self->rows : begin + 1;
            while (end < self->rows && thinning_same_cell(t[begin], t[end], cell))
                end++;
            keep_cell(self, at, begin, end);
        }
    self->rows = 0;
}

/* `variance` is 0 if the values have none. */
static series *place(series_set *self, series_kind kind, filterd_engine_kind engine,
                     const char *name, size_t value, size_t variance)
{
    series *found = self->all;
    while (found &&
           (found->engine != engine || found->kind != kind || strcmp(found->name, name) != 0))
        found = found->next;
    if (!found) {
        found = memory_new(1, sizeof *found);
        *found = (series){.kind = kind,
                          .engine = engine,
                          .name = memory_strdup(name),
                          .has_sd = variance != 0,
                          .kept.most = self->points};
        LL_APPEND(self->all, found);
        self->count++;
    }
    found->present = true;
    found->value = value;
    found->variance = variance;
    return found;
}

static void place_engine(series_set *self, filterd_engine_kind kind)
{
    const filterd_model_info *info = self->info;
    const filterd_engine_layout *parts = &info->layout.engine[kind];
    for (size_t i = 0; i < parts->states; i++) {
        char learned[32]; /* the variational engine's states are its own, and have no names */
        snprintf(learned, sizeof learned, "z%zu", i + 1);
        place(self, SERIES_STATE, kind,
              kind == FILTERD_VARIATIONAL ? learned : info->spec->state.items[i].text,
              parts->mean + i, parts->cov + i * (parts->states + 1));
    }
    for (size_t i = 0; parts->denoised_mean && i < info->channels; i++)
        place(self, SERIES_DENOISED, kind, info->channel_names[i], parts->denoised_mean + i,
              parts->denoised_cov + i * (info->channels + 1));
    if (parts->nis)
        place(self, SERIES_NIS, kind, "", parts->nis, 0);
    if (parts->w2)
        place(self, SERIES_W2, kind, "", parts->w2, 0);
}

size_t series_use_model(series_set *self, const filterd_model *model)
{
    keep_block(self);
    filterd_model_retain(model);
    leave_model(self);
    const filterd_model_info *info = self->info = filterd_model_describe(model);
    self->model = model;
    self->deviations = deviations_new(model);
    self->width = info->layout.size;
    size_t fit = BLOCK_VALUES / self->width;
    self->room = fit > BLOCK_MOST ? BLOCK_MOST : fit < BLOCK_LEAST ? BLOCK_LEAST : fit;
    self->values = memory_new(self->room * self->width, sizeof(double));
    for (series *at = self->all; at; at = at->next)
        at->present = false;
    for (size_t i = 0; i < info->channels; i++)
        place(self, SERIES_READING, NO_ENGINE, info->channel_names[i], i, 0);
    for (size_t i = 0; i < info->outputs; i++)
        place(self, SERIES_OUTPUT, NO_ENGINE, info->spec->outputs.items[i].name.text,
              info->layout.out + i, 0)
            ->has_sd |= deviations_apply(model, i);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        place_engine(self, kind);
    return self->count;
}

void series_add(series_set *self, const filterd_estimate *estimate)
{
    if (self->rows && (self->rows == self->room || estimate->t < self->t[self->rows - 1] ||
                       estimate->engines != self->engines))
        keep_block(self);
    size_t row = self->rows++;
    self->t[row] = estimate->t;
    self->flags[row] = estimate->flags;
    self->engines = estimate->engines;
    memcpy(self->values + row * self->width, estimate->values, self->width * sizeof(double));
}

void series_add_late(series_set *self, const filterd_estimate *estimate, int64_t t, bool own_wanted,
                     bool rest_wanted)
{
    keep_block(self);
    filterd_estimate own = *estimate;
    own.t = t;
    for (series *at = self->all; at; at = at->next) {
        bool is_own = at->kind == SERIES_READING || at->kind == SERIES_NIS;
        if (has_run(at, estimate->engines) && (is_own ? own_wanted : rest_wanted))
            keep(self, at, is_own ? &own : estimate);
    }
}

static void pack_series(series *item, filterd_bytes *out)
{
    size_t count = thinning_settle(&item->kept), outliers = 0;
    const thinning_point *points = (const thinning_point *)item->kept.points.data;
    for (size_t i = 0; i < count; i++)
        outliers += points[i].outlier;
    out->failed |= item->kept.points.failed;
    pack_map(out, 6U + item->has_sd + (outliers > 0));
    pack_key_text(out, "kind", kind_names[item->kind]);
    pack_key_text(out, "name", item->name);
    pack_key_text(out, "engine",
                  item->engine == NO_ENGINE ? NULL : filterd_engine_name(item->engine));
    pack_key_int(out, "resolution", item->kept.cell);
    pack_text(out, "t");
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_int(out, points[i].t);
    pack_text(out, "value");
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_real(out, points[i].value);
    if (item->has_sd) {
        pack_text(out, "sd");
        pack_array(out, count);
        for (size_t i = 0; i < count; i++)
            pack_real(out, points[i].sd);
    }
    if (outliers) {
        pack_text(out, "outliers");
        pack_array(out, outliers);
        for (size_t i = 0; i < count; i++)
            if (points[i].outlier)
                pack_uint(out, i);
    }
}

void series_pack(series_set *self, filterd_bytes *out)
{
    keep_block(self);
    pack_array(out, self->count);
    for (series **link = &self->all; *link;) {
        series *item = *link;
        pack_series(item, out);
        thinning_clear(&item->kept);
        if (item->present)
            link = &item->next;
        else
            free_series(self, link);
    }
}
