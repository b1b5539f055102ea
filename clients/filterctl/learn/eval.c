#include <stdlib.h>

#include "clients/filterctl/cli.h"
#include "clients/filterctl/learn/report.h"
#include "clients/filterctl/learn/streams.h"
#include "clients/filterctl/variational/eval.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/filterformer/filterformer.h"
#include "proto/model/load.h"
#include "proto/text/file.h"
#include "proto/weights/weights.h"

#define MOST_SIMULATED 10000000 /* ticks, which are all kept in memory */
#define MOST_PARTICLES 1000000

typedef struct {
    const char *model, *plot, *dt, *season, *faults;
    filterd_strings horizons;
    uint64_t skip, ticks, seed, plot_ticks, particles;
    bool json, regular;
    tick_input input;
    stream_recipe recipe;
} request;

/* Simulated paths are like those that the Filterformer was trained on. */
static void follow_weights(const filterd_bytes *file, stream_recipe *recipe)
{
    tensors *set = file->data ? filterd_weights_decode(file->data, file->size, NULL) : NULL;
    if (!set)
        return;
    const double *gap = tensors_require(set, "gap", TENSOR_F64, 0, NULL, NULL);
    const double *span = tensors_require(set, "span", TENSOR_F64, 0, NULL, NULL);
    if (gap && span) {
        recipe->gap = *gap;
        recipe->duration = tensors_find(set, "query_times") ? *span : 0;
    }
    tensors_free(set);
}

static filterd_model *load(request *r, filterd_error *error)
{
    filterd_source source;
    if (!filterd_source_read(r->model, &source, error))
        return NULL;
    r->recipe =
        (stream_recipe){.ticks = r->ticks, .gap = 1, .regular = r->regular, .seed = r->seed};
    follow_weights(&source.parts[FILTERD_PART_FILTERFORMER], &r->recipe);
    filterd_model *model = filterd_model_from_source(&source, r->model, NULL, error);
    filterd_source_free(&source);
    return model;
}

static bool gather(const request *r, const filterd_model *model, stream_set *streams,
                   filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    size_t engines = 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        engines += info->layout.engine[kind].states > 0;
    if (!engines)
        return filterd_fail(error, 0, "%s has no engine to score; run `filterctl train` first",
                            r->model);
    if (r->faults && !info->alarms)
        return filterd_fail(error, 0, "%s has no `alarms` to score against the faults", r->model);
    if (r->faults && info->fields + info->states == FILTERD_MAX_WANTED)
        return filterd_fail(error, 0, "with --faults, fields and states must be fewer than %d",
                            FILTERD_MAX_WANTED);
    streams->faults = r->faults;
    if (input_is_given(&r->input))
        return streams_read(streams, info->spec, &r->input, LABELS_IF_ANY, error);
    if (!info->has_reference)
        return filterd_fail(error, 0, "%s has no equations to simulate; give a FILE", r->model);
    return streams_simulate(streams, model, &r->recipe, error);
}

static bool write_plot(const request *r, const scoreboard *board, filterd_error *error)
{
    filterd_bytes svg = {0};
    plot_scores(board, r->plot_ticks, &svg);
    bool written = (!svg.failed || filterd_fail(error, 0, "out of memory")) &&
                   filterd_file_write(r->plot, svg.data, svg.size, error);
    filterd_bytes_free(&svg);
    return written;
}

/* A bare number counts the model's time units. 0 for NULL, and negative for no length above 0. */
static int64_t length_of(const char *text, const filterd_spec *spec)
{
    int64_t length = 0;
    return !text || (duration_parse(text, spec->time_unit, &length) && length) ? length : -1;
}

static void add_forecasts(const request *r, const filterd_model *model, const stream_set *streams,
                          filterd_bytes *text)
{
    const filterd_model_info *info = filterd_model_describe(model);
    forecast_score *scores = memory_new(r->horizons.count, sizeof *scores);
    for (size_t i = 0; i < r->horizons.count; i++)
        score_forecasts(model, streams->series, streams->count, r->skip,
                        length_of(r->horizons.items[i], info->spec),
                        length_of(r->season, info->spec), &scores[i]);
    report_forecasts(info, scores, r->horizons.count, r->json, text);
    free(scores);
}

/* Leaves the score empty unless the Filterformer is guided. */
static bool score_guide(const request *r, const filterd_model *model, const stream_set *streams,
                        engine_score *out, filterd_error *error)
{
    filterd_model *guide = filterformer_guide_alone(model);
    if (!guide)
        return true;
    scoreboard board = scoreboard_new(guide);
    bool done = true;
    for (size_t i = 0; done && i < streams->count; i++)
        done = scoreboard_run(&board, guide, &streams->series[i], r->skip);
    if (done)
        score_engine(&board, FILTERD_FILTERFORMER, out);
    scoreboard_free(&board);
    filterd_model_release(guide);
    return done || filterd_fail(error, 0, "out of memory");
}

static bool print_scores(const request *r, const filterd_model *model, const stream_set *streams,
                         const scoreboard *board, filterd_error *error)
{
    engine_score guide = {0}, particles;
    if (!score_guide(r, model, streams, &guide, error))
        return false;
    if (r->particles && !score_particles(board, r->particles, streams->series, streams->count,
                                         r->skip, &particles, error))
        return false;
    filterd_bytes text = {0};
    report_scores(board, &guide, r->particles ? &particles : NULL, r->json, &text);
    if (r->horizons.count)
        add_forecasts(r, model, streams, &text);
    if (r->faults)
        report_faults(board, r->json, &text);
    bool done = !board->info->layout.engine[FILTERD_VARIATIONAL].states ||
                variational_command_eval(model, r->model, streams->series, streams->count, r->skip,
                                         r->json, &text, error);
    if (r->json)
        filterd_bytes_printf(&text, "}\n");
    done = done && (!text.failed || filterd_fail(error, 0, "out of memory"));
    if (done)
        fwrite(text.data, 1, text.size, stdout);
    filterd_bytes_free(&text);
    return done;
}

static bool evaluate(const request *r, const filterd_model *model, filterd_error *error)
{
    stream_set streams = {0};
    scoreboard board = scoreboard_new(model);
    bool done = gather(r, model, &streams, error);
    for (size_t i = 0; done && i < streams.count; i++)
        done = scoreboard_run(&board, model, &streams.series[i], r->skip) ||
               filterd_fail(error, 0, "out of memory");
    if (done && !board.count)
        done = filterd_fail(error, 0, "no tick is left to score: all were skipped or refused");
    done = done && print_scores(r, model, &streams, &board, error) &&
           (!r->plot || write_plot(r, &board, error));
    scoreboard_free(&board);
    streams_free(&streams);
    return done;
}

static int run(const cli_command *self, int argc, char **argv)
{
    request r = {.ticks = 20000, .seed = 1, .plot_ticks = 500};
    const cli_option options[] = {
        {"json", CLI_FLAG, &r.json, NULL, "print one JSON object"},
        {"skip", CLI_COUNT, &r.skip, "N", "run each stream's first N ticks without scoring them"},
        {"horizon", CLI_REPEATED, &r.horizons, "TIME",
         "score forecasts this far ahead; repeatable"},
        {"season", CLI_TEXT, &r.season, "TIME",
         "their rival's season (default: the best of 1h 1d 7d 364d)"},
        {"faults", CLI_TEXT, &r.faults, "COLUMN", "score the alarms; it is not 0 during a fault"},
        {"particles", CLI_COUNT, &r.particles, "N", "also score a particle filter of this size"},
        {"plot", CLI_TEXT, &r.plot, "FILE.svg", "draw the data and each engine's band"},
        {"plot-ticks", CLI_COUNT, &r.plot_ticks, "N", "draw this many ticks (default 500)"},
        INPUT_OPTIONS(r.input),
        {"ticks", CLI_COUNT, &r.ticks, "N", "without a FILE: simulate this many (default 20000)"},
        {"dt", CLI_TEXT, &r.dt, "MEAN", "their mean gap (default: as in training, or 1)"},
        {"regular", CLI_FLAG, &r.regular, NULL, "equal gaps, in place of exponential ones"},
        {"seed", CLI_COUNT, &r.seed, "S", "of the simulation (default 1)"},
        {0},
    };
    cli_arguments given = cli_parse(self, argc, argv, options, &r.input.reading, 1, SIZE_MAX);
    if (input_take(self, given, &r.input) != CLI_DONE)
        return CLI_WRONG_CALL;
    r.model = r.input.model;
    if (!r.ticks || r.ticks > MOST_SIMULATED || !r.plot_ticks)
        return cli_wrong_call(self, "--ticks must be from 1 to %d, and --plot-ticks above 0",
                              MOST_SIMULATED);
    if (r.particles == 1 || r.particles > MOST_PARTICLES)
        return cli_wrong_call(self, "--particles must be from 2 to %d", MOST_PARTICLES);

    if (r.faults && !input_is_given(&r.input))
        return cli_wrong_call(self, "--faults needs a FILE");
    if (r.season && !r.horizons.count)
        return cli_wrong_call(self, "--season goes with --horizon");

    filterd_error error;
    filterd_model *model = load(&r, &error);
    if (!model)
        return cli_report(&error);
    const filterd_model_info *info = filterd_model_describe(model);
    if (info->warning)
        fprintf(stderr, "%s\n", info->warning);
    if (r.dt)
        r.recipe.gap = streams_gap(r.dt, info->spec);
    const char *wrong = r.recipe.gap <= 0                     ? "dt"
                        : length_of(r.season, info->spec) < 0 ? "season"
                                                              : NULL;
    for (size_t i = 0; i < r.horizons.count; i++)
        wrong = length_of(r.horizons.items[i], info->spec) < 0 ? "horizon" : wrong;
    int status = wrong ? cli_wrong_call(self, "--%s must be above zero: " DURATION_HELP, wrong)
                 : evaluate(&r, model, &error) ? CLI_DONE
                                               : cli_report(&error);
    filterd_model_release(model);
    return status;
}

const cli_command eval_command = {
    .name = "eval",
    .usage = "MODEL.yaml [FILE...]",
    .summary = "Score each engine, on recordings or on simulated paths",
    .details =
        "Gives the Filterformer's W2 distance to the exact filter; each engine's errors where\n"
        "a FILE has columns named as in `state`; and how well readings are predicted. A\n"
        "calibrated filter has nis 1, coverage 95% and no autocorrelation. The baseline is\n"
        "least squares on the last 8 readings, or for a reading the one before it.\n\n"
        "Files that each have all the fields are separate streams. Otherwise:\n" INPUT_HELP,
    .run = run,
};
