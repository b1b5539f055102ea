/* Each pair of a series and a set of values runs as one stream. The fitted parameters become the
 * streams' own, so that one compiled model serves them all. */
#include "core/fit/likelihood.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/base/parallel.h"
#include "core/base/progress.h"

/* Streams that take their ticks in turn, which fills one block of the engine. */
#define ABREAST 32

/* Larger systems have one SIMD lane, and run faster with their parameters compiled in. */
#define MOST_STATES_ABREAST 16

/* Enough to be worth a thread and an engine. */
#define TICKS_A_PART 8192

struct likelihood_runner {
    const filterd_spec *spec;
    likelihood_detail detail;
    const char *task;    /* or NULL */
    atomic_size_t tried; /* ticks, in all its streams so far */

    filterd_model *model; /* NULL if each set of values needs its own */
    filterd_engine *engine;
    size_t sweeps;  /* the most streams in a sweep, or 0 */
    double *values; /* of the estimate that a visitor gets for a swept tick */
};

typedef struct {
    const likelihood_runner *runner;
    likelihood_runner *reporter;
    const likelihood *data;
    const double *sets;
    size_t set_count, parts;
    likelihood_sum *sums; /* per stream */
    likelihood_visitor *visit;
    void *context;
} pass;

/* Streams that run together. */
typedef struct {
    filterd_engine *engine;
    size_t count, longest;
    const filterd_series *series[ABREAST];
    filterd_stream *streams[ABREAST];
    likelihood_sum *sums;
} stream_group;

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

static void drop_model(likelihood_runner *runner)
{
    filterd_engine_free(runner->engine);
    filterd_model_release(runner->model);
    free(runner->values);
}

static bool compile(likelihood_runner *runner, bool for_any, const double *values,
                    filterd_error *error)
{
    const filterd_param_table *given = &runner->spec->own_params;
    filterd_spec *spec = likelihood_copy_spec(runner->spec);
    filterd_param_table *own = &spec->own_params;
    *own =
        (filterd_param_table){.param = arena_alloc(spec->pool, spec->param_count, sizeof(size_t))};
    spec->params = arena_alloc(spec->pool, spec->param_count, sizeof *spec->params);
    for (size_t i = 0; i < spec->param_count; i++) {
        bool fit = runner->spec->params[i].fit, varies = fit && for_any;
        for (size_t j = 0; j < given->columns; j++)
            varies |= given->param[j] == i && !fit;
        if (varies)
            own->param[own->columns++] = i;
        /* A fitted value that adapts is where streams start, so the best constant is wanted. */
        spec->params[i] = runner->spec->params[i];
        spec->params[i].adapt *= !fit;
    }
    if (runner->detail == LIKELIHOOD_SCORES)
        spec->outputs.count = spec->alarms.count = 0;
    runner->model = filterd_model_new(spec, &(filterd_model_options){.params = values}, error);
    filterd_spec_release(spec);
    if (!runner->model)
        return false;
    const filterd_model_info *info = filterd_model_describe(runner->model);
    if (!info->has_reference) {
        filterd_model_release(runner->model);
        runner->model = NULL;
        return filterd_fail(error, 0, "the model has no equations, and so no likelihood");
    }
    runner->engine = filterd_engine_new(runner->model);
    runner->sweeps =
        runner->detail == LIKELIHOOD_SCORES ? engine_sweep_capacity(runner->engine) : 0;
    runner->values = memory_new(info->layout.size, sizeof *runner->values);
    return true;
}

likelihood_runner *likelihood_runner_new(const filterd_spec *spec, likelihood_detail detail)
{
    likelihood_runner *runner = memory_new(1, sizeof *runner);
    *runner = (likelihood_runner){.spec = spec, .detail = detail};
    /* It fails if a part of the model can read no parameter that differs between streams. */
    if (spec->state.count <= MOST_STATES_ABREAST)
        compile(runner, true, NULL, NULL);
    return runner;
}

void likelihood_runner_free(likelihood_runner *runner)
{
    drop_model(runner);
    free(runner);
}

void likelihood_runner_report(likelihood_runner *runner, const char *task)
{
    runner->task = task;
}

static void report(likelihood_runner *runner, size_t ticks)
{
    size_t tried = atomic_fetch_add(&runner->tried, ticks) + ticks;
    PROGRESS("%s, %zu ticks tried", runner->task, tried);
}

/* `set` may be NULL, for the spec's values. */
static filterd_stream *start_stream(const likelihood_runner *runner, const char *key,
                                    const double *set)
{
    const filterd_model_info *info = filterd_model_describe(runner->model);
    filterd_stream *stream = filterd_stream_new(runner->model, NULL);
    double own[FILTERD_MAX_PARAMS];
    if (!stream)
        abort();
    for (size_t j = 0; j < info->own_count; j++) {
        size_t i = info->own_param[j];
        own[j] = !runner->spec->params[i].fit ? own_value(&runner->spec->own_params, key, i)
                 : set                        ? set[i]
                                              : NAN;
    }
    stream_set_own(stream, own);
    return stream;
}

/* Runs at most `most` of each stream's ticks from `next` on. Returns the first that is left. */
static size_t run_ticks(const likelihood_runner *runner, const pass *run, stream_group *group,
                        size_t next, size_t most)
{
    const filterd_model_info *info = filterd_model_describe(runner->model);
    size_t loglik = info->layout.engine[FILTERD_REFERENCE].loglik;
    filterd_tick ticks[FILTERD_MAX_BATCH];
    size_t stream_of[FILTERD_MAX_BATCH], tick_of[FILTERD_MAX_BATCH], size = 0;
    for (; most-- && next < group->longest && size + group->count <= FILTERD_MAX_BATCH; next++)
        for (size_t k = 0; k < group->count; k++) {
            const filterd_series *series = group->series[k];
            if (next >= series->count)
                continue;
            ticks[size] = (filterd_tick){group->streams[k], series->t[next],
                                         series->values + next * series->width};
            stream_of[size] = k;
            tick_of[size++] = next;
        }
    const filterd_estimate *estimate = filterd_engine_run(group->engine, ticks, size);
    for (size_t i = 0; i < size; i++, estimate++) {
        if (estimate->status == FILTERD_ACCEPTED && !isnan(estimate->values[loglik])) {
            group->sums[stream_of[i]].loglik += estimate->values[loglik];
            group->sums[stream_of[i]].scored++;
        }
        if (run->visit)
            run->visit(run->context, group->series[stream_of[i]], tick_of[i], info, estimate);
    }
    return next;
}

/* Likewise for a group of one series: as many ticks as a sweep takes, or else one. */
static size_t sweep_ticks_from(const likelihood_runner *runner, const pass *run,
                               stream_group *group, size_t next)
{
    const filterd_model_info *info = filterd_model_describe(runner->model);
    const filterd_series *series = group->series[0];
    sweep_ticks ticks = {series->count - next, series->width, series->t + next,
                         series->values + next * series->width};
    sweep_result swept =
        engine_sweep(group->engine, group->streams, group->count, ticks, group->sums);
    filterd_estimate estimate = {.status = FILTERD_ACCEPTED, .values = runner->values};
    for (size_t i = 0; run->visit && i < swept.count; i++) {
        for (size_t j = 0; j < info->channels; j++)
            runner->values[j] = swept.y[i * info->channels + j];
        runner->values[info->layout.engine[FILTERD_REFERENCE].loglik] = swept.loglik[i];
        run->visit(run->context, series, next + i, info, &estimate);
    }
    return swept.count ? next + swept.count : run_ticks(runner, run, group, next, 1);
}

/* Stream k * set_count + s is series k under set s. This runs `count` of them from `first` on. */
static void run_group(const likelihood_runner *runner, filterd_engine *engine, const pass *run,
                      size_t first, size_t count)
{
    stream_group group = {.engine = engine, .count = count, .sums = run->sums + first};
    for (size_t k = 0; k < count; k++) {
        const filterd_series *series = &run->data->series[(first + k) / run->set_count];
        size_t set = (first + k) % run->set_count * runner->spec->param_count;
        group.series[k] = series;
        group.streams[k] = start_stream(runner, series->key, run->sets ? run->sets + set : NULL);
        group.longest = series->count > group.longest ? series->count : group.longest;
    }
    for (size_t next = 0, before = 0; next < group.longest; before = next) {
        next = runner->sweeps ? sweep_ticks_from(runner, run, &group, next)
                              : run_ticks(runner, run, &group, next, SIZE_MAX);
        if (run->reporter->task)
            report(run->reporter, (next - before) * count);
    }
    for (size_t k = 0; k < count; k++)
        filterd_stream_free(group.streams[k]);
}

/* A share of the series, under all the sets. */
static void run_part(void *context, size_t part)
{
    const pass *run = context;
    const likelihood_runner *runner = run->runner;
    filterd_engine *engine = part ? filterd_engine_new(runner->model) : runner->engine;
    size_t first = part * run->data->count / run->parts * run->set_count;
    size_t end = (part + 1) * run->data->count / run->parts * run->set_count;
    size_t most = runner->sweeps && runner->sweeps < ABREAST ? runner->sweeps : ABREAST;
    for (size_t count; first < end; first += count) {
        count = runner->sweeps ? run->set_count - first % run->set_count : end - first;
        count = count < most ? count : most;
        run_group(runner, engine, run, first, count);
    }
    if (part)
        filterd_engine_free(engine);
}

static size_t count_parts(const pass *run)
{
    size_t ticks = 0, series = run->data->count;
    for (size_t k = 0; k < series; k++)
        ticks += run->data->series[k].count;
    /* Without sweeps, it takes several series to fill a block. */
    size_t most = series / (run->runner->sweeps ? 1 : 1 + (ABREAST - 1) / run->set_count);
    size_t parts = ticks / TICKS_A_PART < most ? ticks / TICKS_A_PART : most;
    return parts && !run->visit ? parts : 1;
}

/* The order of the sum depends on the data alone, and not on the cores. */
static void run_pass(pass run, likelihood_sum *out)
{
    size_t streams = run.data->count * run.set_count;
    run.parts = count_parts(&run);
    run.sums = memory_new(streams, sizeof *run.sums);
    parallel_for(run.parts, run_part, &run);
    memset(out, 0, run.set_count * sizeof *out);
    for (size_t k = 0; k < streams; k++) {
        out[k % run.set_count].loglik += run.sums[k].loglik;
        out[k % run.set_count].scored += run.sums[k].scored;
    }
    free(run.sums);
}

/* One set, in a model of its own. */
static bool run_compiled(pass run, likelihood_sum *out, filterd_error *error)
{
    likelihood_runner own = {.spec = run.runner->spec, .detail = run.runner->detail};
    bool compiled = compile(&own, false, run.sets, error);
    run.runner = &own;
    if (compiled)
        run_pass(run, out);
    drop_model(&own);
    return compiled;
}

static void run_set(void *context, size_t s)
{
    pass run = *(const pass *)context;
    run.sets += s * run.runner->spec->param_count;
    if (!run_compiled(run, run.sums + s, NULL))
        run.sums[s] = (likelihood_sum){-INFINITY, 0};
}

void likelihood_at(likelihood_runner *runner, const likelihood *data, const double *sets,
                   size_t count, likelihood_sum *out)
{
    pass run = {runner, runner, data, sets, .set_count = runner->model ? count : 1, .sums = out};
    if (runner->model)
        run_pass(run, out);
    else
        parallel_for(count, run_set, &run);
}

bool likelihood_visit(likelihood_runner *runner, const likelihood *data, const double *values,
                      likelihood_visitor *visit, void *context, filterd_error *error)
{
    pass run = {runner, runner, data, values, .set_count = 1, .visit = visit, .context = context};
    likelihood_sum unwanted;
    if (runner->model)
        run_pass(run, &unwanted);
    return runner->model || run_compiled(run, &unwanted, error);
}
