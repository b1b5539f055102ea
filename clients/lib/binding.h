/* For bindings to other languages, such as the Python package: whole tables of ticks in one call,
 * and descriptions in place of the structs whose members differ between releases. These functions
 * read and write numbers the same whatever the program's locale. */
#pragma once

#include "core/engine/engine.h"
#include "proto/model/load.h"

/* Ticks in the order to take them. All is borrowed. */
typedef struct {
    size_t count, width;
    const int64_t *t;        /* nanoseconds */
    const double *values;    /* count x width; NaN is missing */
    const uint32_t *stream;  /* of each tick, below `streams`; NULL if there is one stream */
    size_t streams;          /* each has a tick */
    const char *const *keys; /* of each stream; NULL for one stream without a key */
} filterd_tick_table;

/* A column of a table of estimates. */
typedef struct {
    size_t offset; /* in an estimate's values */
    bool root;     /* take its square root, as for the deviation from a variance */
} filterd_pick;

/* Estimates in the caller's arrays, each with room for `capacity` rows. */
typedef struct {
    size_t count, capacity, columns;
    const filterd_pick *picks; /* of each column */
    double *values;            /* columns x capacity */
    uint64_t *seq;
    int64_t *t;
    uint32_t *flags, *engines;
    uint64_t *alarms; /* or NULL */
} filterd_estimate_table;

typedef struct {
    size_t tick;
    const char *code, *cause; /* live as long as the model */
} filterd_refused_tick;

/* As filterd_model_from_source. With `keep_all` its streams keep every tick, to smooth them all. */
filterd_model *filterd_binding_model(const filterd_source *source, const char *yaml_path,
                                     bool keep_all, filterd_error *error);

/* Appends a MessagePack map: `layout` as in a packed subscription, the names in `fields`,
 * `defaults`, `channels`, `state` and `alarms`, `params` by name, `time_unit` and `warning`. */
void filterd_binding_describe(const filterd_model *model, filterd_bytes *out);

/* Runs the ticks from `first` up to `end`, each in its own of `streams`. Adds a row to `out`, which
 * may be NULL, for each accepted one, and appends a filterd_refused_tick for each other. */
void filterd_binding_run(filterd_engine *engine, filterd_stream *const *streams,
                         const filterd_tick_table *ticks, size_t first, size_t end,
                         filterd_estimate_table *out, filterd_bytes *refusals);

/* Adds the rows of filterd_engine_smooth, for as many of the last ticks as there is room for. */
bool filterd_binding_smooth(filterd_engine *engine, const filterd_stream *stream,
                            filterd_estimate_table *out, filterd_error *error);

typedef struct {
    size_t ticks;
    uint64_t seed;
    int64_t start, gap; /* nanoseconds: the first time, and the mean gap */
    bool regular;       /* equal gaps, in place of exponential ones */
    const char *key;    /* picks own parameters; or NULL */
} filterd_simulation;

/* The draws of `filterctl simulate`. `values` takes a row of fields and then states for each. */
bool filterd_binding_simulate(const filterd_model *model, const filterd_simulation *plan,
                              int64_t *t, double *values, filterd_error *error);

/* As `filterctl fit`, for a source and the model made from it. Appends the MessagePack map of
 * `yaml` and `params`, the new texts of those parts; `report`, the JSON of `fit --json`; and
 * `notes`. With keys, and unless `shared`, each stream gets its own values too. */
bool filterd_binding_fit(const filterd_model *model, const filterd_source *source,
                         const filterd_tick_table *ticks, bool shared, filterd_bytes *out,
                         filterd_error *error);

/* As `filterctl init`. Appends the MessagePack map of `yaml`; `fields`, the field that each column
 * became, or nil; and `notes`. With `every_column`, one that cannot be modelled is an error. */
bool filterd_binding_init(const filterd_tick_table *ticks, const char *const *headers,
                          bool every_column, filterd_bytes *out, filterd_error *error);

/* Replaces a model's file in one step, so that a daemon that watches it never reads a part. */
bool filterd_binding_write(const char *path, const void *data, size_t size, filterd_error *error);

/* Nanoseconds from a text such as 250ms. A bare number counts `bare_unit` nanoseconds. */
bool filterd_binding_duration(const char *text, int64_t bare_unit, int64_t *nanoseconds,
                              filterd_error *error);

/* How well a column's header fits a field's name, as for a recording: 0 not at all. */
int filterd_binding_match(const char *header, const char *field);
