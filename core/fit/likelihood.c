/* Each pair of a series and a set of values runs as one stream. The parameters in which the sets
 * differ become the streams' own, so that one compiled model serves them all. */
#include "core/fit/likelihood.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/engine/engine.h"

/* Streams that take their ticks in turn, which fills one block of the engine. */
#define ABREAST 32

/* Larger systems have one SIMD lane, and run faster with their parameters compiled in. */
#define MOST_STATES_ABREAST 16

typedef struct {
    const likelihood *data;
    const double *sets;
    size_t set_count;
    likelihood_sum *sums; /* per set */
    likelihood_visitor *visit;
    void *context;
} pass;

filterd_spec *likelihood_copy_spec(const filterd_spec *original)
{
    filterd_spec *spec = filterd_spec_new();
    arena *pool = spec->pool;
    *spec = *original;
    spec->pool = pool;
    return spec;
}

static int compare_keys(const void *key, const void *row)
{
    return strcmp(key, *(const char *const *)row);
}

/* What the model's table gives a series for a parameter; NaN if nothing. */
static double own_value(const filterd_param_table *table, const char *key, size_t param)
{
    const char **row = key && table->rows
                           ? bsearch(key, table->keys, table->rows, sizeof *row, compare_keys)
                           : NULL;
    for (size_t j = 0; row && j < table->columns; j++)
        if (table->param[j] == param)
            return table->values[(size_t)(row - table->keys) * table->columns + j];
    return NAN;
}

/* Row k * set_count + s is for series k under set s. */
static filterd_param_table stream_table(const pass *run, arena *pool)
{
    const filterd_spec *spec = run->data->spec;
    size_t width = spec->param_count;
    filterd_param_table table = {.rows = run->data->count * run->set_count,
                                 .param = arena_alloc(pool, width, sizeof *table.param)};
    for (size_t i = 0; i < width; i++) {
        bool varies = false;
        for (size_t s = 1; s < run->set_count; s++)
            varies |= run->sets[s * width + i] != run->sets[i];
        for (size_t j = 0; j < spec->own_params.columns; j++)
            varies |= spec->own_params.param[j] == i && !spec->params[i].fit;
        if (varies)
            table.param[table.columns++] = i;
    }
    table.keys = arena_alloc(pool, table.rows, sizeof *table.keys);
    table.values = arena_alloc(pool, table.rows * table.columns, sizeof *table.values);
    for (size_t row = 0; row < table.rows; row++) {
        const char *key = run->data->series[row / run->set_count].key;
        table.keys[row] = arena_printf(pool, "%012zu", row);
        for (size_t j = 0; j < table.columns; j++) {
            size_t i = table.param[j];
            table.values[row * table.columns + j] =
                spec->params[i].fit ? run->sets[row % run->set_count * width + i]
                                    : own_value(&spec->own_params, key, i);
        }
    }
    return table;
}

/* Runs `count` rows of the model's table, from `first` on. */
static void run_abreast(const pass *run, const filterd_model *model, filterd_engine *engine,
                        size_t first, size_t count)
{
    const filterd_model_info *info = filterd_model_describe(model);
    size_t loglik = info->layout.engine[FILTERD_REFERENCE].loglik, longest = 0;
    const filterd_series *series[ABREAST];
    filterd_stream *streams[ABREAST];
    likelihood_sum sums[ABREAST] = {0};
    for (size_t k = 0; k < count; k++) {
        series[k] = &run->data->series[(first + k) / run->set_count];
        streams[k] = filterd_stream_new(model, info->spec->own_params.keys[first + k]);
        if (!streams[k])
            abort();
        longest = series[k]->count > longest ? series[k]->count : longest;
    }
    for (size_t next = 0; next < longest;) {
        filterd_tick ticks[FILTERD_MAX_BATCH];
        size_t stream_of[FILTERD_MAX_BATCH], tick_of[FILTERD_MAX_BATCH], size = 0;
        for (; next < longest && size + count <= FILTERD_MAX_BATCH; next++)
            for (size_t k = 0; k < count; k++)
                if (next < series[k]->count) {
                    ticks[size] = (filterd_tick){streams[k], series[k]->t[next],
                                                 series[k]->values + next * series[k]->width};
                    stream_of[size] = k;
                    tick_of[size++] = next;
                }
        const filterd_estimate *estimate = filterd_engine_run(engine, ticks, size);
        for (size_t i = 0; i < size; i++, estimate++) {
            if (estimate->status == FILTERD_ACCEPTED && !isnan(estimate->values[loglik])) {
                sums[stream_of[i]].loglik += estimate->values[loglik];
                sums[stream_of[i]].scored++;
            }
            if (run->visit)
                run->visit(run->context, series[stream_of[i]], tick_of[i], info, estimate);
        }
    }
    for (size_t k = 0; k < count; k++) {
        run->sums[(first + k) % run->set_count].loglik += sums[k].loglik;
        run->sums[(first + k) % run->set_count].scored += sums[k].scored;
        filterd_stream_free(streams[k]);
    }
}

static bool run_pass(const pass *run, filterd_error *error)
{
    filterd_spec *spec = likelihood_copy_spec(run->data->spec);
    spec->own_params = stream_table(run, spec->pool);
    /* A fitted value that adapts is where streams start, so it is the best constant that is wanted.
     */
    spec->params = arena_alloc(spec->pool, spec->param_count, sizeof *spec->params);
    for (size_t i = 0; i < spec->param_count; i++) {
        spec->params[i] = run->data->spec->params[i];
        spec->params[i].adapt *= !spec->params[i].fit;
    }
    if (!run->visit)
        spec->outputs.count = spec->alarms.count = 0;
    size_t rows = spec->own_params.rows;
    filterd_model *model =
        filterd_model_new(spec, &(filterd_model_options){.params = run->sets}, error);
    filterd_spec_release(spec);
    bool ok = model && (filterd_model_describe(model)->has_reference ||
                        filterd_fail(error, 0, "the model has no equations, and so no likelihood"));
    if (ok) {
        memset(run->sums, 0, run->set_count * sizeof *run->sums);
        filterd_engine *engine = filterd_engine_new(model);
        for (size_t first = 0; first < rows; first += ABREAST)
            run_abreast(run, model, engine, first, rows - first < ABREAST ? rows - first : ABREAST);
        filterd_engine_free(engine);
    }
    filterd_model_release(model);
    return ok;
}

void likelihood_at(const likelihood *data, const double *sets, size_t count, likelihood_sum *out)
{
    const filterd_spec *spec = data->spec;
    if (count > 1 && spec->state.count <= MOST_STATES_ABREAST &&
        run_pass(&(pass){data, sets, count, out, NULL, NULL}, NULL))
        return;
    /* One set that makes no model must not take the others with it. */
    for (size_t s = 0; s < count; s++)
        if (!run_pass(&(pass){data, sets + s * spec->param_count, 1, out + s, NULL, NULL}, NULL))
            out[s] = (likelihood_sum){-INFINITY, 0};
}

bool likelihood_visit(const likelihood *data, const double *values, likelihood_visitor *visit,
                      void *context, filterd_error *error)
{
    return run_pass(&(pass){data, values, 1, &(likelihood_sum){0}, visit, context}, error);
}
