#include <math.h>
#include <stdlib.h>

#include "clients/filterctl/cli.h"
#include "clients/filterctl/learn/streams.h"
#include "clients/filterctl/variational/train.h"
#include "core/base/duration.h"
#include "core/filterformer/train.h"
#include "proto/model/load.h"
#include "proto/text/file.h"
#include "proto/weights/weights.h"

#define FEW_ERRORS 30 /* below this, intervals are widened by more than 4% */

typedef struct {
    const char *model, *engine, *output, *dt;
    uint64_t seed, steps;
    bool labels, variational, force;
    filterd_recording_options reading;
} request;

/* Without its weights, since those are to be replaced and may well be what is wrong. */
static filterd_model *load_untrained(const char *path, filterd_error *error)
{
    filterd_source source;
    if (!filterd_source_read(path, &source, error))
        return NULL;
    filterd_source bare = source;
    bare.parts[FILTERD_PART_FILTERFORMER] = bare.parts[FILTERD_PART_VARIATIONAL] =
        (filterd_bytes){0};
    filterd_model *model = filterd_model_from_source(&bare, path, NULL, error);
    filterd_source_free(&source);
    return model;
}

static void print_outlook(const filterformer_outlook *s, filterd_bytes *out)
{
    filterd_bytes_printf(out,
                         "expect on %s: RMSE %.4g, coverage %.1f%% (at least %.1f%% in each of %zu "
                         "held-out parts)\n",
                         s->recordings ? "a new recording" : "more of this recording", s->rmse,
                         100 * s->coverage, 100 * s->least_coverage, s->parts);
    if (s->independent < FEW_ERRORS)
        filterd_bytes_printf(
            out,
            "the held-out errors are worth %.1f independent ones, so the intervals are "
            "widened; more recordings would narrow them\n",
            s->independent);
    if (!s->recordings)
        filterd_bytes_printf(out, "one recording cannot show how recordings differ: give several "
                                  "of like length to allow for that\n");
}

static void summarise(const filterformer_summary *s, const filterd_spec *spec, filterd_bytes *out)
{
    double seconds = (double)spec->time_unit / (double)DURATION_SECOND;
    if (s->alone && !s->truth.ticks) {
        filterd_bytes_printf(
            out, "guided by the exact filter itself, to which a network adds nothing: error 0\n");
        return;
    }
    filterd_bytes_printf(
        out, "%zu weights, %s %.4g s, ticks about %.4g s apart; %zu steps on %zu examples\n",
        s->weights,
        s->horizon  ? "horizon"
        : s->guided ? "guided, window"
                    : "window",
        s->span * seconds, s->gap * seconds, s->steps, s->examples);
    if (s->gap_guessed)
        filterd_bytes_printf(
            out, "that tick rate is a guess: if yours differs, give --dt or a recording\n");
    if (s->simulated.ticks)
        filterd_bytes_printf(out, "held-out error on simulated paths: %.3g\n", s->simulated.all);
    if (s->recorded.ticks)
        filterd_bytes_printf(out, "held-out error on the recordings:  %.3g\n", s->recorded.all);
    if (s->guide.ticks)
        filterd_bytes_printf(out, "the same of the frozen guide alone: %.3g\n", s->guide.all);
    if (s->truth.ticks)
        filterd_bytes_printf(
            out,
            "held-out true states: %.4f nats, coverage %.1f%%; the reference has %.4f and %.1f%%\n",
            s->truth.nats, 100 * s->truth.coverage, s->truth.reference_nats,
            100 * s->truth.reference_coverage);
    if (s->alone) {
        filterd_bytes_printf(
            out, "the network adds nothing here, so the reference is served in its place\n");
        return;
    }
    if (s->labels.parts)
        print_outlook(&s->labels, out);
    if (!isnan(s->rounding))
        filterd_bytes_printf(out,
                             "16-bit products move an estimate by %.2g of a deviation, so %s\n",
                             s->rounding, s->rounded ? "they are used" : "it runs in float32");
}

/* Weights that fail their held-out check are returned too, with the reason in `fault`. */
static tensors *train_engine(const request *r, const filterd_model *model,
                             const stream_set *streams, filterd_bytes *text, filterd_error *fault,
                             filterd_error *error)
{
    const filterd_spec *spec = filterd_model_describe(model)->spec;
    if (r->variational)
        return variational_command_train(model, streams->series, streams->count, r->seed, r->steps,
                                         text, fault, error);
    filterformer_training training = {.recordings = streams->series,
                                      .count = streams->count,
                                      .labels = r->labels,
                                      .seed = r->seed,
                                      .dt = streams_gap(r->dt, spec),
                                      .steps = r->steps};
    filterformer_summary summary;
    tensors *weights = filterformer_train(model, &training, &summary, error);
    if (!weights) {
        filterd_error_locate(error, r->model);
        return NULL;
    }
    summarise(&summary, spec, text);
    *fault = summary.fault;
    return weights;
}

static bool save(const request *r, const tensors *weights, filterd_error *error)
{
    char *beside = filterd_part_path(r->model, r->variational ? FILTERD_PART_VARIATIONAL
                                                              : FILTERD_PART_FILTERFORMER);
    const char *path = r->output ? r->output : beside;
    filterd_bytes file = {0};
    bool saved =
        (filterd_weights_encode(weights, &file) || filterd_fail(error, 0, "out of memory")) &&
        filterd_file_write(path, file.data, file.size, error);
    if (saved)
        printf("wrote %s\n", path);
    filterd_bytes_free(&file);
    free(beside);
    return saved;
}

static bool train(const request *r, const filterd_model *model, cli_arguments files,
                  filterd_error *error)
{
    stream_set streams = {0};
    filterd_bytes text = {0};
    filterd_error fault = {0};
    tensors *weights = NULL;
    tick_input input = {.files = files, .reading = r->reading};
    if (streams_read(&streams, filterd_model_describe(model)->spec, &input,
                     r->labels ? LABELS_NEEDED : LABELS_NONE, error))
        weights = train_engine(r, model, &streams, &text, &fault, error);
    if (text.size)
        fwrite(text.data, 1, text.size, stdout);
    bool done = weights != NULL;
    if (fault.message[0] && r->force)
        printf("these weights fail their check: %s\n", fault.message);
    else if (fault.message[0])
        done = filterd_fail(error, 0, "nothing was written, since the weights fail their check: %s",
                            fault.message);
    done = done && save(r, weights, error);
    tensors_free(weights);
    filterd_bytes_free(&text);
    streams_free(&streams);
    return done;
}

static int run(const cli_command *self, int argc, char **argv)
{
    request r = {.engine = "filterformer", .seed = 1};
    const cli_option options[] = {
        {"engine", CLI_TEXT, &r.engine, "NAME", "filterformer (the default) or variational"},
        {"labels", CLI_FLAG, &r.labels, NULL, "learn from the columns named as in `state`"},
        {"seed", CLI_COUNT, &r.seed, "S", "the same seed gives the same weights (default 1)"},
        {"dt", CLI_TEXT, &r.dt, "MEAN", "the usual gap between ticks, such as 0.02 or 250ms"},
        {"steps", CLI_COUNT, &r.steps, "N", "train for this many steps"},
        {"output,o", CLI_TEXT, &r.output, "FILE", "write here, and not beside the model"},
        {"force", CLI_FLAG, &r.force, NULL, "write even weights that fail their held-out check"},
        {0},
    };
    cli_arguments given = cli_parse(self, argc, argv, options, &r.reading, 1, SIZE_MAX);
    cli_arguments files = {given.count - 1, given.items + 1};
    r.model = given.items[0];
    r.variational = strcmp(r.engine, "variational") == 0;
    if (!r.variational && strcmp(r.engine, "filterformer") != 0)
        return cli_wrong_call(self, "--engine must be filterformer or variational");
    if (r.variational && (r.labels || r.dt))
        return cli_wrong_call(self, "--labels and --dt are for the Filterformer");
    if ((r.labels || r.variational) && !files.count)
        return cli_wrong_call(self, "%s needs a FILE to learn from",
                              r.labels ? "--labels" : "--engine variational");

    filterd_error error;
    filterd_model *model = load_untrained(r.model, &error);
    if (!model)
        return cli_report(&error);
    int status = streams_gap(r.dt, filterd_model_describe(model)->spec) < 0
                     ? cli_wrong_call(self, "--dt must be above zero: " DURATION_HELP)
                 : train(&r, model, files, &error) ? CLI_DONE
                                                   : cli_report(&error);
    filterd_model_release(model);
    return status;
}

const cli_command train_command = {
    .name = "train",
    .usage = "MODEL.yaml [FILE...]",
    .summary = "Train a learned engine, and write its weights beside the model",
    .details =
        "The Filterformer learns on simulated paths. FILEs give it the tick rate and inputs.\n"
        "For a non-linear or heavy-tailed model it corrects the reference towards the true\n"
        "states, and is scored in nats (lower is better). For an exact model it imitates the\n"
        "reference, and its error is the mean W2 distance in standard deviations. With\n"
        "--labels it learns the true states that the FILEs hold, and needs no equations.\n"
        "Weights that fail their check on held-out ticks are not written.\n",
    .run = run,
};
